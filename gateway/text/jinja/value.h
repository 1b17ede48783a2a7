// The values of a template, which behave as Python's do. All are immutable but namespaces.
//
// Strings and lists are slices of buffers that only grow. Adding to a slice that ends where its
// buffer ends writes in place, so `text = text + more` in a loop takes linear time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "gateway/text/jinja/heap.h"
#include "gateway/text/marked_text.h"

namespace headgate::text::jinja {

struct Value;
struct Entry;
struct Loop;
struct Scope;
struct Statement;
struct Builtin;

struct Undefined {
  std::string_view name = "a value";
};

struct None {};

using Integer = std::int64_t;

// An integer of 2^63 or more, such as a schema's `maximum`. It can be printed and compared.
struct HugeInteger {
  std::uint64_t value;
};

struct String {
  struct Buffer {
    char* bytes;
    Origin* origins;
    std::size_t size;
    std::size_t capacity;
  };

  const char* data = "";
  Buffer* buffer = nullptr;  // null if the bytes are borrowed, and all of one origin
  std::uint32_t size = 0;
  Origin origin = Origin::author;
  bool markup = false;  // from `safe`: adding a plain string to it escapes that one for HTML

  // The bytes must outlive the heap.
  static String borrow(std::string_view bytes, Origin origin = Origin::author) {
    return {bytes.empty() ? "" : bytes.data(), nullptr, static_cast<std::uint32_t>(bytes.size()),
            origin};
  }

  std::string_view view() const { return {data, size}; }

  MarkedText marked() const {
    return {view(), buffer != nullptr ? buffer->origins + (data - buffer->bytes) : nullptr, origin};
  }

  // In bytes.
  String slice(std::size_t begin, std::size_t end) const {
    return {data + begin, buffer, static_cast<std::uint32_t>(end - begin), origin, markup};
  }
};

struct List {
  // A view is a range or a dict's items; a generator is what `map` or `select` gives.
  enum class Kind : std::uint8_t { list, tuple, view, generator };
  struct Buffer {
    Value* end;
    Value* limit;
  };

  const Value* data = nullptr;
  Buffer* buffer = nullptr;
  std::uint32_t size = 0;
  Kind kind = Kind::list;

  const Value* begin() const { return data; }
  const Value* end() const;

  void push(Heap& heap, const Value& item);
};

struct Dict {
  std::span<const Entry> entries() const;
  const Value* find(Heap& heap, const Value& key) const;

  // Of equal keys, the first gives the place and the last the value.
  static Dict make(Heap& heap, std::span<const Entry> entries);

  const Entry* data = nullptr;
  const std::uint32_t* order = nullptr;  // entries by key, if they are many and all strings
  std::uint32_t size = 0;
};

struct Namespace {
  struct Member;

  Value* find(Heap& heap, std::string_view name) const;
  void set(Heap& heap, std::string_view name, const Value& value);

  Member* first = nullptr;
};

struct Macro {
  const Statement* definition;
  Scope* closure;
};

// A global function, or a method with its object.
struct Function {
  const Builtin* builtin;
  const Value* self;
};

struct Value : std::variant<Undefined, None, bool, Integer, HugeInteger, double, String, List, Dict,
                            Namespace*, Loop*, Macro, Function> {
  using variant::variant;

  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(*this);
  }

  template <typename T>
  const T* as() const {
    return std::get_if<T>(this);
  }

  // Python's name for the type.
  std::string_view type_name() const;

  bool truthy() const;

  // Booleans count, as in Python.
  std::optional<Integer> to_integer() const;
  std::optional<double> to_number() const;

  // These fail for any other type.
  Integer integer() const;
  const String& string() const;
  const Dict& dict() const;

  // Fails with "cannot <action> <this value's type>", or says which name is undefined.
  [[noreturn]] void reject(std::string_view action) const;
};

struct Entry {
  Value key;
  Value value;
};

inline const Value* List::end() const {
  return data + size;
}

inline std::span<const Entry> Dict::entries() const {
  return {data, size};
}

inline Value count(std::size_t number) {
  return static_cast<Integer>(number);
}

// Whether an argument is there, and is not none.
inline bool is_given(const Value* argument) {
  return argument != nullptr && !argument->is<None>();
}

// Null unless the value is a list or a tuple.
inline const List* as_sequence(const Value& value) {
  const auto* list = value.as<List>();
  return list != nullptr && list->kind <= List::Kind::tuple ? list : nullptr;
}

// A tuple's items, or else the value alone.
inline std::span<const Value> unpacked(const Value& value) {
  const auto* list = value.as<List>();
  const bool several = list != nullptr && list->kind == List::Kind::tuple;
  return several ? std::span(*list) : std::span(&value, 1);
}

class StringBuilder {
 public:
  explicit StringBuilder(Heap& heap) : heap_(heap) {}

  StringBuilder& add(const String& text);

  // Copies the bytes.
  StringBuilder& add(std::string_view bytes, Origin origin = Origin::author);

  const String& result() const { return text_; }

 private:
  void copy(const MarkedText& text);

  Heap& heap_;
  String text_;
};

bool equal(Heap& heap, const Value& left, const Value& right);
bool less(Heap& heap, const Value& left, const Value& right);

// What a loop goes through: items, a dict's keys, a string's characters, or nothing if undefined.
List iterate(Heap& heap, const Value& value);

}  // namespace headgate::text::jinja
