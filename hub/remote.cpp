#include "hub/remote.h"

#include <boost/json/parse.hpp>
#include <fmt/core.h>

#include "net/url.h"

namespace headgate::hub {
namespace {

namespace json = boost::json;

constexpr std::size_t max_page_bytes = 64 << 20;
constexpr int max_pages = 1000;

// The query of the next page in a Link header, or nothing. The rest of the link is not used: a
// mirror passes on links to the hub itself, where the user did not ask for the token to go.
std::string next_query(std::string_view link) {
  const std::size_t relation = std::min(link.find("rel=\"next\""), link.find("rel=next"));
  if (relation == link.npos) {
    return "";
  }
  const std::size_t query = link.find('?', link.rfind('<', relation));
  if (query > relation) {
    throw std::invalid_argument("the next page has no query");
  }
  return std::string(link.substr(query, link.find('>', query) - query));
}

RemoteFile read_entry(const json::object& entry) {
  const json::value* lfs = entry.if_contains("lfs");
  RemoteFile file;
  file.path = entry.at("path").as_string();
  file.lfs = lfs != nullptr && lfs->is_object();
  const json::object& content = file.lfs ? lfs->as_object() : entry;
  file.size = content.at("size").to_number<std::uint64_t>();
  file.digest = content.at("oid").as_string();
  return file;
}

}  // namespace

Remote::Remote(const ModelName& name, Connection connection)
    : repository_(name.repository), transfer_(std::move(connection)) {
  try {
    const Page page = get_page(fmt::format("/api/models/{}/revision/{}", repository_,
                                           net::percent_encoded(name.revision)));
    commit_ = json::parse(page.body).at("sha").as_string();
    if (!is_hex(commit_, sha1_digits)) {
      throw std::invalid_argument("not a commit");
    }
    list_files();
  } catch (const Error&) {
    throw;
  } catch (const std::exception&) {
    throw Error(fmt::format(
        "the answer about {} is not a Hugging Face hub's; check HF_ENDPOINT and any proxy",
        repository_));
  }
}

Remote::Page Remote::get_page(const std::string& target) {
  Page page;
  with_retries([&] {
    page.body.clear();
    page.link = transfer_.get(target, 0, [&](std::uint64_t offset, std::string_view piece) {
      if (offset + piece.size() > max_page_bytes) {
        throw Error(fmt::format("the hub's answer about {} is over 64 MiB", repository_));
      }
      page.body += piece;
    });
  });
  return page;
}

void Remote::list_files() {
  std::string query = "?recursive=true&expand=false";
  for (int pages = 0; !query.empty(); ++pages) {
    if (pages == max_pages) {
      throw Error(fmt::format("the listing of {} is over {} pages", repository_, max_pages));
    }
    const Page page =
        get_page(fmt::format("/api/models/{}/tree/{}{}", repository_, commit_, query));
    const json::value entries = json::parse(page.body);
    for (const json::value& entry : entries.as_array()) {
      if (entry.at("type") != "file") {
        continue;
      }
      if (const RemoteFile file = read_entry(entry.as_object()); is_safe_path(file.path)) {
        files_[file.path] = file;
      }
    }
    query = next_query(page.link);
  }
}

void Remote::read(const RemoteFile& file, std::uint64_t from, const Transfer::Sink& sink) {
  transfer_.get(
      fmt::format("/{}/resolve/{}/{}", repository_, commit_, net::percent_encoded(file.path, "/")),
      from, sink);
}

}  // namespace headgate::hub
