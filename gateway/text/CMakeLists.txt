headgate_library(text
  SOURCES chat_variables.cpp codec.cpp output_stream.cpp utf8.cpp
          jinja/builtins.cpp jinja/expression_parser.cpp jinja/filters.cpp jinja/lexer.cpp
          jinja/methods.cpp jinja/operators.cpp jinja/parser.cpp jinja/print.cpp
          jinja/renderer.cpp jinja/strings.cpp jinja/value.cpp
          tokenizer/added_tokens.cpp tokenizer/bpe.cpp tokenizer/description.cpp tokenizer/nfc.cpp
          tokenizer/passage_cache.cpp tokenizer/pattern.cpp tokenizer/splitter.cpp
          tokenizer/tokenizer.cpp tokenizer/vocabulary.cpp
  USES Boost::json fmt::fmt PkgConfig::pcre2 PkgConfig::utf8proc PkgConfig::xxhash)
