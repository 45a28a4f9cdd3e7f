#pragma once

// What a user's policy meets in either language: its calls are shown to a watcher, and its changes
// are checked.

#include <cstring>

#include "cpu/pred/core_predictor.hh"

namespace wp {

// Lasts for one call of a hook. Another process can see that the same call is still going on.
class HookCall {
public:
    // wrongpath/patience.py reads this.
    struct Shown {
        volatile u64 number; // 0 between calls
        char name[24];
    };

    // An array of a fixed size is copied in a few instructions.
    struct Name {
        consteval Name(const char* word) { std::copy_n(word, std::string_view{word}.size(), text); }
        char text[sizeof Shown::name] = {};
    };

    static void show_in(Shown* place) { shown_ = place; }

    explicit HookCall(const Name& name) {
        std::memcpy(shown_->name, name.text, sizeof name.text);
        shown_->number = ++calls_;
    }
    HookCall(const HookCall&) = delete;
    ~HookCall() { shown_->number = 0; }

private:
    static inline Shown unwatched_{};
    static inline Shown* shown_ = &unwatched_;
    static inline u64 calls_ = 0;
};

// Each of these returns what a hook changed that the predictors would drop, or else null. A change
// that lies wholly in bits which a table is too narrow for is only counted: it may be by chance.
class ChangeCheck {
public:
    explicit ChangeCheck(pred::CorePredictor& core) : core_(core) {}

    const char* shaped(const pred::Query& query, pred::Key before, pred::Key after);
    const char* allowed(const pred::Query& query, const pred::Entry& before,
                        const pred::Entry& after);
    const char* trained(const pred::Query& query, const pred::Entry& before,
                        const pred::Entry& after);
    static const char* judged(const pred::MemoryAccess& before, const pred::MemoryAccess& after,
                              bool store);

private:
    void count_cut();

    pred::CorePredictor& core_;
    u64* cut_ = nullptr;
};

} // namespace wp
