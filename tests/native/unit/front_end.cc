#include "cpu/front_end.hh"

#include <doctest/doctest.h>

#include "unit/parts.hh"

namespace wp::test {

namespace {

constexpr VirtAddr page = 0x40000;

struct Rig : Surroundings {
    explicit Rig(const std::map<std::string, u64>& changes = {}) : Surroundings(changes) {}

    // Fetches an instruction of one micro-op, whose last byte is at `end`.
    void fetch(unsigned end, u8 length = 4, Cycle squash = never) {
        const Step step{.fills = Step::filling(1, 0, 2),
                        .cached_time = share_of_cycle(6),
                        .decode_time = share_of_cycle(4),
                        .bytes_time = static_cast<u16>(length * share_of_cycle(16)),
                        .end = static_cast<u16>(end),
                        .length = length};
        front_end.approach(step, {block, page});
        front_end.deliver(step, {block, page}, 0, squash);
    }
    void jump(unsigned end, const pred::Prediction& prediction = {}) {
        fetch(end);
        front_end.follow({x86::BranchKind::Jump, page + end, 0}, prediction);
    }

    // The cycles that `work` takes from a redirection, long after all earlier fetches.
    Cycle cycles_of(const auto& work) {
        start += 100000;
        front_end.redirect(start);
        work();
        return front_end.now() - start;
    }
    Cycle cycles_once_warm(const auto& work) {
        cycles_of(work);
        return cycles_of(work);
    }
    Cycle straight_line(unsigned count, u8 length) {
        return cycles_once_warm([&] {
            for (unsigned n = 1; n <= count; ++n) fetch(n * length - 1, length);
        });
    }

    x86::Block block{.address = PhysAddr{page}, .second_page = {}};
    FrontEnd front_end{params, core, translator, 0, stats};
    Cycle start = 0;
};

} // namespace

TEST_CASE("the micro-op cache gives an entry in a cycle, and an entry ends with its window") {
    CHECK(Rig{}.straight_line(96, 8) == 23);  // four in each entry
    CHECK(Rig{}.straight_line(128, 4) == 31); // six, and then two
}

TEST_CASE("the decoders take four instructions or sixteen bytes in a cycle") {
    const std::map<std::string, u64> uncached{{"decode.cache_lines", 0},
                                              {"decode.start_cycles", 0}};
    CHECK(Rig{uncached}.straight_line(400, 2) == 100);
    CHECK(Rig{uncached}.straight_line(400, 8) == 200);
}

TEST_CASE("a taken branch costs more in the BTB's second level, and most if the BTB misses it") {
    const auto each = [](unsigned jumps, bool from_decode) {
        Rig rig{{{"decode.cache_lines", 4096}, {"btb.level_entries.0", 32}}};
        return rig.cycles_once_warm([&] {
            for (unsigned n = 0; n < jumps; ++n)
                rig.jump(16 * n + 3,
                         {.from_decode = from_decode, .ticket = {}, .history_keys = {}});
        }) / jumps;
    };
    CHECK(each(4, false) == 1);
    CHECK(each(250, false) == 2);
    CHECK(each(4, true) == 8);
}

TEST_CASE("only so many lines of code are on their way at once") {
    const auto cold = [](u64 misses) {
        Rig rig{{{"l1i.misses", misses},
                 {"core.lookahead_cycles", 1000},
                 {"core.prefetch_lines", 0},
                 {"prefetch.line_pairs", 0}}};
        return rig.cycles_of([&] {
            for (unsigned line = 0; line < 8; ++line) rig.jump(128 * line + 3);
        }) / rig.params["dram.latency"];
    };
    CHECK(cold(1) == 8);
    CHECK(cold(4) == 2);
}

TEST_CASE_FIXTURE(Rig, "a wrong path's line stays in the L1I only if it was asked for in time") {
    const auto line_after = [&](unsigned end, Cycle patience) {
        front_end.redirect(start);
        const FrontEnd::Mark mark = front_end.mark();
        fetch(end, 4, start + patience);
        front_end.rollback(mark);
        CHECK(front_end.now() == start);
        return cycles_of([&] { fetch(end); });
    };
    cycles_of([&] { fetch(3); });
    start += 10000;
    CHECK(line_after(0x403, 0) > 200);
    CHECK(line_after(0x803, 10) < 10);
}

TEST_CASE("the queue before rename replays a short loop without the decoders") {
    const auto loop = [](u64 loop_uops) {
        Rig rig{{{"decode.cache_lines", 0}, {"decode.loop_uops", loop_uops}}};
        return rig.cycles_once_warm([&] {
            for (int round = 0; round < 100; ++round) rig.fetch(3), rig.jump(7);
        }) / 100;
    };
    CHECK(loop(0) == 2);
    CHECK(loop(56) == 1);
}

} // namespace wp::test
