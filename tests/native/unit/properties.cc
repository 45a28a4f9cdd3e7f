// Seeded random operations, against what must hold whatever they are.

#include <doctest/doctest.h>

#include <list>
#include <random>

#include "cpu/pred/bench.hh"
#include "mem/cache.hh"
#include "unit/params.hh"

namespace wp::test {

using namespace pred;

TEST_CASE("a cache of any shape holds exactly the lines that a list for each set would") {
    std::mt19937 random{1};
    for (int shape = 0; shape < 40; ++shape) {
        const u64 ways = 1 + random() % 40, sets = u64{1} << random() % 6;
        StatRegistry registry;
        Cache cache{skylake({{"l1d.size", 64 * ways * sets}, {"l1d.ways", ways}}),
                    "l1d",
                    {registry, "l1d"}};
        std::vector<std::list<u32>> model(sets);
        for (int step = 0; step < 2000; ++step) {
            const auto line = static_cast<u32>(random() % (2 * ways * sets));
            std::list<u32>& set = model[line % sets];
            const bool held = set.remove(line) != 0;
            if (random() % 8 == 0) {
                REQUIRE((cache.peek(line) != nullptr) == held);
                cache.evict(line);
                continue;
            }
            REQUIRE((cache.access(line) != nullptr) == held);
            if (!held) cache.fill(line, {});
            set.push_front(line);
            if (set.size() > ways) set.pop_back();
        }
    }
}

TEST_CASE("no prediction of a target comes from before an IBPB") {
    std::mt19937 random{2};
    Bench bench{skylake()};
    int predicted = 0;
    for (VirtAddr epoch = 1; epoch <= 200; ++epoch) {
        for (int step = 0; step < 200; ++step) {
            const BranchKind kind =
                random() % 2 ? BranchKind::IndirectJump : BranchKind::IndirectCall;
            const Branch branch{random() % 5 ? kind : BranchKind::Return,
                                epoch << 32 | random() % 16 * 40, 0};
            const auto target = bench.execute(0, branch, epoch << 32 | epoch << 16 | random() % 3);
            // The RSB's own entries are addresses of calls, which have no such bits.
            const u64 trained_in = target.value_or(0) >> 16 & 0xffff;
            if (trained_in != 0) REQUIRE(trained_in == epoch);
            predicted += target.has_value();
        }
        bench.thread(0).write_pred_cmd(1);
    }
    CHECK(predicted > 20000);
}

TEST_CASE("a squash undoes whatever a wrong path predicted") {
    std::mt19937 random{3};
    const Params params = skylake({{"indirect.ways", 1}, {"btb.entries", 65536}});
    Bench plain{params}, speculative{params};
    const auto any_branch = [&] {
        const auto kind = static_cast<BranchKind>(1 + random() % 6);
        const VirtAddr pc = 0x400000 + 16 * (random() % 32 * 8 + static_cast<u64>(kind));
        return Branch{kind, pc, pc + 0x123};
    };
    for (int step = 0; step < 20000; ++step) {
        ThreadPredictor& thread = speculative.thread(0);
        const auto checkpoint = thread.checkpoint();
        for (auto length = random() % 24; length > 0; --length) {
            const Branch branch = any_branch();
            const Prediction prediction = thread.predict(branch, true);
            thread.follow(branch, prediction, prediction.target);
        }
        thread.squash(checkpoint);
        const Branch branch = any_branch();
        const VirtAddr target =
            x86::is_direct(branch.kind) ? branch.direct_target : 0x500000 + random() % 2;
        REQUIRE(speculative.execute(0, branch, target) == plain.execute(0, branch, target));
    }
}

} // namespace wp::test
