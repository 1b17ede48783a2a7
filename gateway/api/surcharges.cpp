#include "gateway/api/surcharges.h"

#include "gateway/api/fields.h"

namespace headgate::api {
namespace {

// Providers bill for these beyond the price of tokens, or for tokens that the body does not show.
// Some are refused when a request is read, but only in this spelling.
const Keys surcharged{"service_tier",
                      "speed",
                      "billing_policy",
                      "provider",
                      "inference_geo",
                      "prediction",
                      "audio",
                      "modalities",
                      "plugins",
                      "search_parameters",
                      "enable_search",
                      "web_search_options",
                      "enable_code_interpreter",
                      "deferred_tools",
                      "container",
                      "mcp_servers",
                      "data_sources",
                      "cached_content",
                      "compaction",
                      "resumption",
                      "thread",
                      "extra_body"};

const Keys cache_marks{"cache_control", "prompt_cache_breakpoint", "prompt_cache_options"};

// A call's input and a schema are only text to the model, whatever their members are named.
bool is_only_text(std::string_view key) {
  return key == "input" || key == "arguments" || key == "input_examples" || key == "input_schema" ||
         key == "parameters" || key == "schema";
}

// A file or an image, where a few bytes can stand for many tokens.
bool is_media_block(const Field& object) {
  const Field source = object["source"];
  const Field type = object["type"];
  return (type.is("document") || type.is("image")) && source.is_object() &&
         !source["type"].is("text") && !source["type"].is("content");
}

// As a compaction block's `tool_changes` can. The provider bills each use of such a tool.
bool defines_hosted_tool(const Field& object) {
  if (!object["type"].is("tool_definition") || !object["definition"].is_object()) {
    return false;
  }
  const Field type = object["definition"]["type"];
  return type && !type.is("custom") && !type.is("function");
}

// Looks through what will be forwarded of a client's body. Where `uncounted`, the Request has taken
// everything for text, so nothing is reserved for a file or an image.
class SurchargeSearch {
 public:
  SurchargeSearch(const Request& request, const Upstream& upstream)
      : blocks_(request.api == Api::messages) {
    for (const Field member : forwarded_body(request, upstream.flavour).members()) {
      const std::string_view key = member.key();
      if (key == "messages" && request.conversation() != nullptr) {
        for (const Field message : member.items()) {
          search_message(message);
        }
      } else if (!is_withheld(key, upstream)) {
        search_member(member, blocks_ && key == "system");
      }
    }
  }

  const Surcharges& found() const { return found_; }

 private:
  // The Request has each image in the content of a user or a tool, and refuses their files.
  void search_message(const Field& message) {
    for (const Field member : message.members()) {
      if (!member.is_array()) {
        search_member(member, false);
      } else if (!member.items().empty() && may_be_among(member.key(), {"images"})) {
        found_.lack = "a message's 'images'";
      } else {
        const bool assistants =
            blocks_ && member.key() == "content" && message["role"].is("assistant");
        for (const Field block : member.items()) {
          search(block, assistants && !block["type"].is("image"));
        }
      }
    }
  }

  void search_member(const Field& member, bool uncounted) {
    if (member.is_object() && may_be_among(member.key(), cache_marks)) {
      found_.asks_for_cache = true;
      // The price of a write covers lifetimes up to an hour.
      if (const Field ttl = member["ttl"];
          ttl && !ttl.is("5m") && !ttl.is("30m") && !ttl.is("1h")) {
        found_.lack = "a cache's 'ttl' other than 5m, 30m or 1h";
      }
    } else if (!is_only_text(member.key())) {
      search(member, uncounted);
    }
  }

  void search(const Field& field, bool uncounted) {
    if (field.is_array()) {
      for (const Field item : field.items()) {
        search(item, uncounted);
      }
    } else if (field.is_object()) {
      if (uncounted && is_media_block(field)) {
        found_.lack = "a file or an image inside an assistant's block or 'system'";
      } else if (defines_hosted_tool(field)) {
        found_.lack = "one of the provider's own tools, defined inside a message";
      }
      for (const Field member : field.members()) {
        search_member(member, uncounted);
      }
    }
  }

  const bool blocks_;  // the body is of the Messages API
  Surcharges found_;
};

}  // namespace

bool is_surcharged(std::string_view key) {
  return may_be_among(key, surcharged);
}

Surcharges find_surcharges(const Request& request, const Upstream& upstream) {
  if (!upstream.paid) {
    return {};
  }
  // These set the price, and to leave them out would send the prompt where the client forbids.
  if (const Field body = body_of(request); body["provider"] || body["inference_geo"]) {
    return {.lack = "a choice of 'provider' or 'inference_geo'"};
  }
  return SurchargeSearch(request, upstream).found();
}

}  // namespace headgate::api
