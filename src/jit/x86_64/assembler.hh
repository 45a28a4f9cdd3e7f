#pragma once

#define XBYAK_NO_OP_NAMES
#include <xbyak/xbyak.h>

#include <functional>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/code_pages.hh"

namespace wp::jit {

// NOLINTBEGIN(misc-unused-using-decls): for all writers
using Xbyak::Address, Xbyak::Label, Xbyak::Operand, Xbyak::Reg, Xbyak::Reg64, Xbyak::RegExp;
// NOLINTEND(misc-unused-using-decls)
using namespace Xbyak::util;

// In the order of the opcodes, which is that of Flags::holds().
enum class If : u8 {
    // clang-format off
    Overflow, NoOverflow, Below, NotBelow, Equal, Unequal, NotAbove, Above,
    Sign, NoSign, Parity, NoParity, Less, NotLess, NotGreater, Greater,
    // clang-format on
};
constexpr If operator!(If condition) { return static_cast<If>(static_cast<u8>(condition) ^ 1); }

// A register that points into an object. All objects of its kind are laid out as the one given here
// is, so code that names that one's fields serves them all.
class Base {
public:
    Base(const Reg64& reg, const void* points_at)
        : reg_(reg), origin_(static_cast<const u8*>(points_at)) {}

    RegExp of(const void* field) const {
        return reg_ + static_cast<std::size_t>(static_cast<const u8*>(field) - origin_);
    }
    template <class T> Address operator()(const T& field) const { return sized<T>(of(&field)); }
    // An element of the array that `first` begins.
    template <class T> Address operator()(const T& first, const RegExp& index) const {
        return sized<T>(of(&first) + index);
    }

private:
    template <class T> static Address sized(const RegExp& where) {
        // NOLINTNEXTLINE(bugprone-sizeof-expression): a field may be a pointer
        return Xbyak::AddressFrame(sizeof(T) * 8)[where];
    }

    Reg64 reg_;
    const u8* origin_;
};

// Appends x86-64 code to a bounded store. Subroutines that many pieces share lie together at its
// start.
class Assembler : public Xbyak::CodeGenerator {
public:
    explicit Assembler(host::CodePages& pages)
        : CodeGenerator(pages.capacity(), pages.start()), pages_(pages),
          shared_capacity_(std::max(pages.capacity() / 32, 3 * longest)) {
        start_over();
    }

    // No one piece of code is longer, nor are the subroutines that it is the first to call.
    static constexpr std::size_t longest = 1 << 17;
    std::size_t bytes() const { return shared_used_ + getSize() - shared_capacity_; }
    bool full() const {
        return getSize() + longest > pages_.capacity() ||
               shared_used_ + longest > shared_capacity_ ||
               data_used_ + longest > pages_.data().size();
    }
    void start_over() {
        reset();
        setSize(shared_capacity_);
        constants_.clear();
        subroutines_.clear();
        data_used_ = shared_used_ = 0;
    }

    // While `write` runs, pieces can be written and generated code cannot run.
    template <class Write> void open(const Write& write) {
        write();
        pages_.seal();
    }
    // Runs `write`, and then what it has put aside.
    template <class Write> void piece(const Write& write) {
        pages_.unseal(getSize(), longest);
        write();
        place_asides();
        place_subroutines();
    }

    // Calls the subroutine that `(writer->*Write)(facts)` writes, once for all callers with the
    // same facts. It may depend on nothing else that differs between them.
    template <auto Write, class Writer, class Facts>
    void call_shared(Writer* writer, const Facts& facts) {
        static_assert(sizeof facts <= sizeof(Key::facts));
        static char identity;
        Key key{&identity, writer, depth + 1};
        std::memcpy(key.facts.data(), &facts, sizeof facts);
        db(0xe8), dd(0);
        if (const auto found = subroutines_.find(key); found != subroutines_.end())
            return rewrite(getSize() - 4, found->second - getSize(), 4);
        wanted_.push_back({key, getSize(), [=] { (writer->*Write)(facts); }});
    }
    // The return addresses on the stack while the code that is being written runs.
    u64 depth = 0;

    const u8* entry() {
        align(16, false);
        return getCurr();
    }

    // A jump to rare code, which is placed behind the rest and does not come back.
    void leave_if(If condition, std::function<void()> write) {
        leave_from(open_jump(condition), std::move(write));
    }
    void leave_from(std::size_t jump, std::function<void()> write) {
        asides_.push_back({jump, 0, std::move(write)});
    }
    // The same for code that does.
    void detour_if(If condition, std::function<void()> write) {
        detour_from(open_jump(condition), std::move(write));
    }
    void detour_from(std::size_t jump, std::function<void()> write) {
        asides_.push_back({jump, getSize(), std::move(write)});
    }
    // Rare code that only its labels lead to.
    void aside(std::function<void()> write) { asides_.push_back({0, 0, std::move(write)}); }
    // Labels that such code names have to live until this is called.
    void place_asides();

    template <class T> Address constant(const T& value) {
        u8* const place = &pages_.data()[data_used_];
        std::memcpy(place, &value, sizeof value);
        const auto [known, is_new] =
            constants_.emplace(reinterpret_cast<const char*>(place), sizeof value);
        if (is_new) data_used_ += (sizeof value + 15) / 16 * 16;
        return (sizeof value == 8 ? qword : ptr)[rip + static_cast<const void*>(known->data())];
    }

    // A jump forward, to where land() is given its result.
    std::size_t open_jump(If condition) {
        dw(0x800f | static_cast<unsigned>(condition) << 8);
        dd(0);
        return getSize();
    }
    std::size_t open_jump() {
        db(0xe9), dd(0);
        return getSize();
    }
    void lead(std::size_t jump, const u8* to) {
        rewrite(jump - 4, static_cast<u64>(to - (getCode() + jump)), 4);
    }
    // The same for a jump of an earlier piece.
    void redirect(std::size_t jump, const u8* to) { pages_.unseal(jump - 4, 4), lead(jump, to); }
    bool holds(const u8* code) const {
        return std::less{}(code, getCurr()) && !std::less{}(code, getCode());
    }
    void jump_if(If condition, const u8* to) { lead(open_jump(condition), to); }
    void land(std::size_t jump) { rewrite(jump - 4, getSize() - jump, 4); }

// clang-format off
#define WP_BY_CONDITION(stem, ...)                                                                 \
    switch (condition) {                                                                           \
    case If::Overflow: return stem##o(__VA_ARGS__); case If::NoOverflow: return stem##no(__VA_ARGS__); \
    case If::Below: return stem##b(__VA_ARGS__);    case If::NotBelow: return stem##ae(__VA_ARGS__);   \
    case If::Equal: return stem##e(__VA_ARGS__);    case If::Unequal: return stem##ne(__VA_ARGS__);    \
    case If::NotAbove: return stem##be(__VA_ARGS__); case If::Above: return stem##a(__VA_ARGS__);      \
    case If::Sign: return stem##s(__VA_ARGS__);     case If::NoSign: return stem##ns(__VA_ARGS__);     \
    case If::Parity: return stem##p(__VA_ARGS__);   case If::NoParity: return stem##np(__VA_ARGS__);   \
    case If::Less: return stem##l(__VA_ARGS__);     case If::NotLess: return stem##ge(__VA_ARGS__);    \
    case If::NotGreater: return stem##le(__VA_ARGS__); case If::Greater: return stem##g(__VA_ARGS__);  \
    }
    // clang-format on
    void set_if(If condition, const Operand& to) { WP_BY_CONDITION(set, to) }
    void move_if(If condition, const Reg& to, const Operand& from) {
        WP_BY_CONDITION(cmov, to, from)
    }
    void maximum(const Reg& to, const Operand& other) {
        cmp(to, other);
        cmovb(to, other);
    }
    void signed_maximum(const Reg& to, const Operand& other) {
        cmp(to, other);
        cmovl(to, other);
    }
    template <class T> void point(const Reg64& to, T* at) { mov(to, reinterpret_cast<u64>(at)); }
    // These go through RAX if the engine's own code is too far away.
    template <class Function> void call_out(Function* function) {
        if (reaches(function)) return call(reinterpret_cast<const void*>(function));
        point(rax, function);
        call(rax);
    }
    template <class Function> void jump_out(Function* function) {
        if (reaches(function)) return jmp(reinterpret_cast<const void*>(function), T_NEAR);
        point(rax, function);
        jmp(rax);
    }
    static bool is_short(u64 value) { return static_cast<i64>(value) == static_cast<i32>(value); }

private:
    struct Aside {
        std::size_t jump;
        std::size_t back;
        std::function<void()> write;
    };

    struct Key {
        const void* identity;
        const void* writer;
        u64 depth;
        std::array<u64, 9> facts = {};

        bool operator==(const Key&) const = default;
    };
    struct Hash {
        std::size_t operator()(const Key& key) const {
            return std::hash<std::string_view>{}({reinterpret_cast<const char*>(&key), sizeof key});
        }
    };
    struct Wanted {
        Key key;
        std::size_t call; // its end
        std::function<void()> write;
    };

    void place_subroutines();
    template <class Function> bool reaches(Function* function) const {
        return is_short(2 * (reinterpret_cast<u64>(function) - reinterpret_cast<u64>(getCurr())));
    }

    host::CodePages& pages_;
    const std::size_t shared_capacity_;
    std::size_t shared_used_ = 0;
    std::unordered_map<Key, std::size_t, Hash> subroutines_;
    std::vector<Wanted> wanted_;
    std::vector<Aside> asides_;
    std::unordered_set<std::string_view> constants_;
    std::size_t data_used_ = 0;
};

} // namespace wp::jit
