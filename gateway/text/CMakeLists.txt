# Apart from the rest, for those that only show text.
headgate_library(characters SOURCES printable.cpp utf8.cpp USES fmt::fmt PkgConfig::utf8proc)

headgate_sources(sources *.cpp */*.cpp)
list(FILTER sources EXCLUDE REGEX "/text/(printable|utf8).cpp$")
headgate_library(text SOURCES ${sources}
  USES headgate_characters Boost::json fmt::fmt PkgConfig::pcre2 PkgConfig::utf8proc
       PkgConfig::xxhash)
