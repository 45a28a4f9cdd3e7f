#include "cpu/window.hh"

#include <doctest/doctest.h>

#include "unit/parts.hh"

namespace wp::test {

namespace {

constexpr u16 any_alu = 0b0110'0011;
constexpr Cycle late = 500;

struct Rig : Surroundings {
    explicit Rig(const std::map<std::string, u64>& changes = {}) : Surroundings(changes) {}

    struct Times {
        Cycle renamed;
        Cycle issued;
    };

    // An instruction whose operands are ready at `ready`.
    template <bool Transient = false, bool Shared = false>
    static Times run(Window& window, const Step& step, Cycle ready = 0, Cycle squash = never) {
        const Window::Seat seat = window.admit<Shared>(step, 0, squash);
        if (whole(seat.renamed) + 1 >= squash) return {never, never};
        const Cycle start = std::max(whole(seat.renamed) + 1, ready);
        const Cycle issued =
            seat.ports ? window.issue<Transient, Shared>(seat.ports, start, squash) : start;
        window.leave<Transient>(step, seat, issued, issued + 1);
        return {whole(seat.renamed), issued};
    }

    // How many of these get into the window behind an instruction that is late.
    template <bool Shared = false> unsigned fit(const Step& step, Cycle ready) {
        run<false, Shared>(first, operation(), late);
        unsigned count = 0;
        while (run<false, Shared>(first, step, ready).renamed < late) ++count;
        return count;
    }

    static Step operation(u16 ports = any_alu, std::optional<Held> holds = {}) {
        Step step{.needs = {1},
                  .waits = ports != 0,
                  .rename_time = share_of_cycle(4),
                  .retire_time = share_of_cycle(4),
                  .ports = ports};
        step.fills = 1;
        if (holds) step.needs[static_cast<unsigned>(*holds)] = 1;
        return step;
    }

    Window first{params, core, 0};
    Window second{params, core, 1};
};

} // namespace

TEST_CASE_FIXTURE(Rig, "rename takes four micro-ops in a cycle, and retirement follows in order") {
    for (int n = 0; n < 399; ++n) run(first, operation(0));
    CHECK(run(first, operation(0)).renamed == 100);
    run(first, operation(), late);
    for (int n = 0; n < 40; ++n) run(first, operation(0));
    CHECK(first.retired() == late + 2 + 10);
}

TEST_CASE("each structure holds as many instructions as it has entries") {
    CHECK(Rig{}.fit(Rig::operation(0), 0) == 223);
    CHECK(Rig{}.fit(Rig::operation(), late) == 96);
    CHECK(Rig{}.fit(Rig::operation(any_alu, Held::IntegerRegister), 0) == 141);
    CHECK(Rig{}.fit(Rig::operation(any_alu, Held::VectorRegister), 0) == 106);
    CHECK(Rig{}.fit(Rig::operation(any_alu, Held::Load), 0) == 72);
    CHECK(Rig{}.fit(Rig::operation(any_alu, Held::Branch), 0) == 48);
}

TEST_CASE("a sibling halves the ROB") { CHECK(Rig{}.fit<true>(Rig::operation(0), 0) == 111); }

TEST_CASE_FIXTURE(Rig, "a port takes one micro-op in a cycle, and a younger one fills a gap") {
    CHECK(run(first, operation(2), 100).issued == 100);
    CHECK(run(first, operation(2), 100).issued == 101);
    CHECK(run(first, operation(3), 100).issued == 100);
    CHECK(run(first, operation(2), 50).issued == 50);
}

TEST_CASE_FIXTURE(Rig, "siblings share a port evenly, although one books long before the other") {
    std::array<Cycle, 2> last{};
    for (int turn = 0; turn < 20; ++turn)
        for (Window* window : {&first, &second})
            for (int n = 0; n < 100; ++n)
                last[window == &second] = run<false, true>(*window, operation(2)).issued;
    CHECK(last[0] == doctest::Approx(4000).epsilon(0.05));
    CHECK(last[1] == doctest::Approx(4000).epsilon(0.05));
}

TEST_CASE("steering sends micro-ops to the ALUs in turn, however busy one is") {
    Rig rig{{{"core.steers", 1}}};
    Step step = Rig::operation(0b1111);
    step.flags = Step::Steered;
    for (unsigned n = 0; n < 8; ++n)
        CHECK(rig.first.admit<false>(step, 0, never).ports == bit(n % 4));
}

TEST_CASE_FIXTURE(Rig, "a squash gives back all that a wrong path held") {
    const Window::Mark mark = first.mark();
    first.write(3, never);
    unsigned entered = 0;
    for (; run<true>(first, operation(), never, 100).renamed < never; ++entered) {
    }
    CHECK(entered == 97);
    first.rollback(mark);
    CHECK(first.ready(3) == 0);
    CHECK(fit(operation(), late) == 96);
}

} // namespace wp::test
