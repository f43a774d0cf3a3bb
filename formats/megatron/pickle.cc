#include "formats/megatron/pickle.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/strings/str_format.h"

namespace ballast::megatron {
namespace {

constexpr size_t kMaxPickleValues = 1 << 24;
// Python adds to a list or a dict a thousand elements at a time, so real stacks stay short.
constexpr size_t kMaxPickleStack = 1 << 20;

// The stack machine that Python's `pickletools` documents. After a fault its operations do no harm,
// so that each need not be checked.
class PickleMachine {
 public:
  PickleMachine(std::string_view bytes, std::deque<Value>& values)
      : bytes_(bytes), values_(values) {}

  absl::StatusOr<const Value*> Run() {
    if (!bytes_.starts_with('\x80'))
      return absl::InvalidArgumentError("is not a pickle of protocol 2 or later");
    while (fault_.empty()) {
      const size_t start = position_;
      const auto code = static_cast<char>(Unsigned(1));
      if (code == '.') {
        if (const Value* root = Pop(); fault_.empty()) return root;
      } else if (!ReadScalar(code) && !ReadContainer(code) && !ReadObject(code) &&
                 !ReadBookkeeping(code)) {
        Fail(absl::StrFormat("has the unknown pickle opcode 0x%02x at byte %d",
                             static_cast<uint8_t>(code), start));
      }
      if (stack_.size() + marks_.size() > kMaxPickleStack) Fail("is nested too deeply");
      if (values_.size() > kMaxPickleValues || memo_.size() > kMaxPickleValues)
        Fail(absl::StrFormat("has more than the limit of %d values", kMaxPickleValues));
    }
    return absl::InvalidArgumentError(fault_);
  }

 private:
  using Kind = Value::Kind;

  void Fail(std::string_view fault) {
    if (fault_.empty()) fault_ = fault;
  }
  void Malformed() { Fail(absl::StrFormat("is a malformed pickle before byte %d", position_)); }

  std::string_view Take(uint64_t count) {
    if (count > bytes_.size() - position_) {
      Fail("ends before its pickle does");
      return {};
    }
    position_ += count;
    return bytes_.substr(position_ - count, count);
  }

  uint64_t Unsigned(int width) {
    uint64_t number = 0;
    for (int shift = 0; const char byte : Take(width))
      number |= uint64_t{static_cast<uint8_t>(byte)} << (8 * shift++);
    return number;
  }

  std::string_view Line() {
    const std::string_view line = Take(bytes_.find('\n', position_) - position_);
    Take(1);
    return line;
  }

  void Push(Value value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  void PushInteger(int64_t number) { Push({.kind = Kind::kInteger, .integer = number}); }
  void PushSized(Kind kind, int width) { Push({.kind = kind, .text = Take(Unsigned(width))}); }

  // A wider integer than 64 bits is some seed, which stays opaque.
  void PushLong(uint64_t width) {
    if (width > 8) return Push({.kind = Kind::kBytes, .text = Take(width)});
    const int unused = 64 - 8 * static_cast<int>(width);
    const uint64_t bits = Unsigned(static_cast<int>(width));
    PushInteger(width == 0 ? 0 : static_cast<int64_t>(bits << unused) >> unused);
  }

  size_t Floor() const { return marks_.empty() ? 0 : marks_.back(); }

  Value* Top() {
    if (stack_.size() <= Floor()) {
      Malformed();
      Push({});
    }
    return stack_.back();
  }

  Value* Pop() {
    Value* const top = Top();
    stack_.pop_back();
    return top;
  }

  std::vector<const Value*> PopLast(size_t count) {
    if (count > stack_.size() - Floor()) {
      Malformed();
      return {};
    }
    std::vector<const Value*> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<const Value*> PopToMark() {
    std::vector<const Value*> items = PopLast(stack_.size() - Floor());
    marks_.empty() ? Malformed() : marks_.pop_back();
    return items;
  }

  void Extend(Kind kind, const std::vector<const Value*>& items) {
    Value& target = *Top();
    if (target.kind != kind && target.kind != Kind::kObject) return Malformed();
    if (kind == Kind::kDict && items.size() % 2 != 0) return Malformed();
    target.items.insert(target.items.end(), items.begin(), items.end());
  }

  void PushCall(const Value* arguments) {
    const Value& callee = *Pop();
    // What a call returns has no name, and must not pass for the function that made it.
    const Value& name = callee.kind == Kind::kName ? callee : Value::None();
    Push({.kind = Kind::kObject,
          .text = name.text.empty() ? "?" : name.text,
          .module = name.module,
          .arguments = arguments});
  }

  void Remember(uint64_t index) {
    if (index > memo_.size() + 1) return Malformed();
    memo_.resize(std::max<size_t>(memo_.size(), index + 1));
    memo_[index] = Top();
  }

  void Recall(uint64_t index) {
    if (index >= memo_.size() || memo_[index] == nullptr) return Malformed();
    stack_.push_back(memo_[index]);
    // A reference takes memory too, once it is in a list.
    if (++references_ > 4 * kMaxPickleValues) Fail("has too many references");
  }

  // These four return false for an opcode that is not theirs.
  bool ReadScalar(char code) {
    // clang-format off
    switch (code) {
      case 'N': Push({}); break;
      case '\x88': Push({.kind = Kind::kBool, .integer = 1}); break;
      case '\x89': Push({.kind = Kind::kBool}); break;
      case 'K': PushInteger(static_cast<int64_t>(Unsigned(1))); break;
      case 'M': PushInteger(static_cast<int64_t>(Unsigned(2))); break;
      case 'J': PushLong(4); break;
      case '\x8a': PushLong(Unsigned(1)); break;
      case '\x8b': PushLong(Unsigned(4)); break;
      case 'G':
        Push({.kind = Kind::kReal, .real = std::bit_cast<double>(__builtin_bswap64(Unsigned(8)))});
        break;
      case 'U': case '\x8c': PushSized(Kind::kText, 1); break;
      case 'T': case 'X': PushSized(Kind::kText, 4); break;
      case '\x8d': PushSized(Kind::kText, 8); break;
      case 'C': PushSized(Kind::kBytes, 1); break;
      case 'B': PushSized(Kind::kBytes, 4); break;
      case '\x8e': case '\x96': PushSized(Kind::kBytes, 8); break;
      default: return false;
    }
    // clang-format on
    return true;
  }

  bool ReadContainer(char code) {
    // clang-format off
    switch (code) {
      case ']': case ')': case '\x8f': Push({.kind = Kind::kList}); break;
      case '\x85': Push({.kind = Kind::kList, .items = PopLast(1)}); break;
      case '\x86': Push({.kind = Kind::kList, .items = PopLast(2)}); break;
      case '\x87': Push({.kind = Kind::kList, .items = PopLast(3)}); break;
      case 't': case 'l': case '\x91': Push({.kind = Kind::kList, .items = PopToMark()}); break;
      case 'a': Extend(Kind::kList, PopLast(1)); break;
      case 'e': case '\x90': Extend(Kind::kList, PopToMark()); break;
      case '}': Push({.kind = Kind::kDict}); break;
      case 's': Extend(Kind::kDict, PopLast(2)); break;
      case 'u': Extend(Kind::kDict, PopToMark()); break;
      default: return false;
    }
    // clang-format on
    return true;
  }

  bool ReadObject(char code) {
    if (code == 'c') {  // GLOBAL
      const std::string_view module = Line();
      Push({.kind = Kind::kName, .text = Line(), .module = module});
    } else if (code == '\x93') {  // STACK_GLOBAL
      const std::string_view name = Pop()->text;
      Push({.kind = Kind::kName, .text = name, .module = Pop()->text});
    } else if (code == 'R' || code == '\x81' || code == '\x92') {  // REDUCE, NEWOBJ, NEWOBJ_EX
      if (code == '\x92') Pop();
      PushCall(Pop());
    } else if (code == 'b') {  // BUILD
      const Value* const state = Pop();
      Top()->state = state;
    } else if (code == 'Q') {  // BINPERSID
      Push({.kind = Kind::kObject, .arguments = Pop()});
    } else {
      return false;
    }
    return true;
  }

  bool ReadBookkeeping(char code) {
    // clang-format off
    switch (code) {
      case '\x80': if (Unsigned(1) > 5) Fail("is a pickle of a protocol after 5"); break;
      case '\x95': Take(8); break;  // A frame only helps a reader to buffer.
      case '(': marks_.push_back(stack_.size()); break;
      case '0': Pop(); break;
      case '1': PopToMark(); break;
      case 'q': Remember(Unsigned(1)); break;
      case 'r': Remember(Unsigned(4)); break;
      case '\x94': Remember(memo_.size()); break;
      case 'h': Recall(Unsigned(1)); break;
      case 'j': Recall(Unsigned(4)); break;
      default: return false;
    }
    // clang-format on
    return true;
  }

  std::string_view bytes_;
  size_t position_ = 0;
  std::deque<Value>& values_;
  std::vector<Value*> stack_;
  std::vector<size_t> marks_;  // The stack's size at each open MARK.
  std::vector<Value*> memo_;
  size_t references_ = 0;
  std::string fault_;
};

}  // namespace

absl::StatusOr<Pickle> Pickle::Parse(std::string bytes) {
  Pickle pickle;
  pickle.bytes_ = std::make_unique<std::string>(std::move(bytes));
  pickle.values_ = std::make_unique<std::deque<Value>>();
  const absl::StatusOr<const Value*> root = PickleMachine(*pickle.bytes_, *pickle.values_).Run();
  if (!root.ok()) return root.status();
  pickle.root_ = *root;
  return pickle;
}

}  // namespace ballast::megatron
