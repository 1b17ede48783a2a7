// One commit of a repository on the hub: its files, and their bytes.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "hub/name.h"
#include "hub/transfer.h"

namespace headgate::hub {

struct RemoteFile {
  std::string path;
  std::uint64_t size = 0;
  bool lfs = false;
  std::string digest;  // as listed: SHA-256 of an LFS file, else git's SHA-1 of the blob
};

class Remote {
 public:
  // Asks the hub which commit the revision names, and what that holds.
  Remote(const ModelName& name, Connection connection);

  const std::string& commit() const { return commit_; }

  // By path. A file whose path is not safe to create is left out.
  const std::map<std::string, RemoteFile>& files() const { return files_; }

  // One attempt.
  void read(const RemoteFile& file, std::uint64_t from, const Transfer::Sink& sink);

 private:
  struct Page {
    std::string body;
    std::string link;
  };

  Page get_page(const std::string& target);
  void list_files();

  std::string repository_;
  Transfer transfer_;
  std::string commit_;
  std::map<std::string, RemoteFile> files_;
};

}  // namespace headgate::hub
