#include <doctest/doctest.h>

#include "cpu/pred/predictor.hh"
#include "unit/params.hh"

namespace wp::test {

namespace {

using namespace pred;
using x86::spec_ctrl::ibrs;
using x86::spec_ctrl::stibp;

constexpr Branch indirect{BranchKind::IndirectJump, 0x401000, 0};
constexpr Branch call{BranchKind::Call, 0x402000, 0x403000};
constexpr Branch back{BranchKind::Return, 0x403010, 0};
constexpr VirtAddr gadget = 0x405550;

struct Siblings {
    explicit Siblings(const std::map<std::string, u64>& changes = {}) : params(skylake(changes)) {}

    Params params;
    StatRegistry registry;
    StatGroup stats{registry, "system"};
    Recorder::Log log;
    Recorder recorder{log, 0};
    CorePredictor core{params, stats};
    ThreadPredictor first{params, core, recorder, stats};
    ThreadPredictor second{params, core, recorder, stats};
};

// Returns whether the branch was predicted rightly.
bool execute(ThreadPredictor& thread, const Branch& branch, VirtAddr target) {
    const Prediction prediction = thread.predict(branch, false);
    thread.resolve(branch, prediction, target, 0);
    thread.follow(branch, prediction, target);
    thread.catch_up(0);
    return prediction.made && prediction.target == target;
}

bool predicts(ThreadPredictor& thread, const Branch& branch, VirtAddr target) {
    const Prediction prediction = thread.predict(branch, false);
    return prediction.made && prediction.target == target;
}

} // namespace

TEST_CASE_FIXTURE(Siblings, "training takes effect when the branch resolves, and no sooner") {
    first.resolve(indirect, first.predict(indirect, false), gadget, 100);
    first.catch_up(99);
    CHECK(!predicts(first, indirect, gadget));
    first.catch_up(100);
    CHECK(predicts(first, indirect, gadget));
}

TEST_CASE("a flush cancels the training of its own structure that is still on its way") {
    for (const Structure flushed : {Structure::Btb, Structure::Rsb}) {
        Siblings core;
        core.first.resolve(indirect, core.first.predict(indirect, false), gadget, 100);
        core.core.flush(flushed, Controls::Scope::IndirectBranches, 0);
        core.first.catch_up(never);
        CHECK(predicts(core.first, indirect, gadget) == (flushed != Structure::Btb));
    }
}

TEST_CASE_FIXTURE(Siblings, "a write of an MSR waits for the training that is on its way") {
    first.resolve(indirect, first.predict(indirect, false), gadget, 100);
    first.write_spec_ctrl(0);
    CHECK(predicts(first, indirect, gadget));
}

TEST_CASE_FIXTURE(Siblings, "no training from before an IBPB lands after it") {
    first.resolve(indirect, first.predict(indirect, false), gadget, 100);
    first.write_pred_cmd(1);
    first.catch_up(never);
    CHECK(!predicts(first, indirect, gadget));
}

TEST_CASE("an entry belongs to the privilege of its branch, not of the moment it lands") {
    Siblings core{{{"isolation.privilege_tags", 1}}};
    core.first.set_privilege(true);
    core.first.resolve(indirect, core.first.predict(indirect, false), gadget, 100);
    core.first.set_privilege(false);
    core.first.catch_up(never);
    CHECK(!predicts(core.first, indirect, gadget));
    core.first.set_privilege(true);
    CHECK(predicts(core.first, indirect, gadget));
}

TEST_CASE_FIXTURE(Siblings, "legacy IBRS hides entries, and clearing it revives them") {
    execute(first, indirect, gadget);
    first.write_spec_ctrl(ibrs);
    CHECK(!predicts(first, indirect, gadget));
    first.write_spec_ctrl(0);
    CHECK(predicts(first, indirect, gadget));
}

TEST_CASE_FIXTURE(Siblings, "STIBP on either thread separates the two") {
    execute(first, indirect, gadget);
    CHECK(predicts(second, indirect, gadget));
    for (ThreadPredictor* setter : {&first, &second}) {
        setter->write_spec_ctrl(stibp);
        CHECK(!predicts(second, indirect, gadget));
        CHECK(predicts(first, indirect, gadget));
        setter->write_spec_ctrl(0);
    }
}

TEST_CASE_FIXTURE(Siblings, "history tells apart the targets of one branch, until an IBPB") {
    const auto mistakes = [&](int rounds) {
        int count = 0;
        for (int n = 0; n < rounds; ++n) count += !execute(first, indirect, gadget + n % 3 * 17U);
        return count;
    };
    mistakes(99);
    CHECK(mistakes(99) == 0);
    first.write_pred_cmd(1);
    CHECK(mistakes(3) == 3);
}

TEST_CASE_FIXTURE(Siblings, "IBRS spares the RSB and IBPB empties it") {
    execute(first, call, call.direct_target);
    execute(first, call, call.direct_target);
    first.write_spec_ctrl(ibrs);
    CHECK(predicts(first, back, call.next()));
    first.write_pred_cmd(1);
    CHECK(!predicts(first, back, call.next()));
}

TEST_CASE_FIXTURE(Siblings, "an empty RSB falls back to the BTB, which IBRS covers") {
    execute(first, back, gadget);
    CHECK(predicts(first, back, gadget));
    first.write_spec_ctrl(ibrs);
    CHECK(!predicts(first, back, gadget));
}

TEST_CASE_FIXTURE(Siblings, "the RSB holds sixteen returns") {
    for (VirtAddr n = 0; n < 20; ++n) first.predict({BranchKind::Call, 64 * n, 0}, false);
    for (VirtAddr n = 20; n-- > 0;) CHECK(predicts(first, back, 64 * n + 1) == (n >= 4));
}

TEST_CASE("a wrong path's return and call damage the RSB unless it is fully repaired") {
    for (const bool full : {false, true}) {
        Siblings core{{{"rsb.repair", full}}};
        execute(core.first, call, call.direct_target);
        const auto checkpoint = core.first.checkpoint();
        core.first.predict(back, true);
        core.first.predict({BranchKind::Call, 0x999, 0}, true);
        core.first.squash(checkpoint);
        CHECK(predicts(core.first, back, call.next()) == full);
    }
}

TEST_CASE_FIXTURE(Siblings, "the exit of a loop is learnt only while the history can count it") {
    const Branch loop{BranchKind::Conditional, 0x401234, 0x401208};
    const auto mistakes = [&](int length) {
        int count = 0;
        for (int n = 1; n <= 50 * length; ++n) {
            count += !execute(first, loop, n % length ? loop.direct_target : loop.next());
            if (n % length == 0) execute(first, {BranchKind::Jump, 0x4056c8, 0x401100}, 0x401100);
        }
        return count;
    };
    mistakes(60);
    CHECK(mistakes(60) == 0);
    mistakes(200);
    CHECK(mistakes(200) >= 50);
}

} // namespace wp::test
