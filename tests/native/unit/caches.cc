#include <doctest/doctest.h>

#include <list>
#include <random>

#include "mem/core_caches.hh"
#include "unit/params.hh"

namespace wp::test {

namespace {

struct TwoCores {
    Params params = skylake({{"core.prefetch_lines", 0},
                             {"prefetch.l1_lines", 0},
                             {"prefetch.line_pairs", 0},
                             {"l2.line_cycles", 0},
                             {"l3.line_cycles", 0},
                             {"dram.line_cycles", 0}});
    StatRegistry registry;
    StatGroup stats{registry, "system"};
    Uncore uncore{params, stats};
    CoreCaches first{params, uncore, stats};
    CoreCaches second{params, uncore, stats};
    const PhysAddr line{0x12340};
};

} // namespace

TEST_CASE_FIXTURE(TwoCores, "a hit on a line that is still on its way waits for it") {
    CHECK(first.load(line, 1000).ready == 1220);
    CHECK(first.load(line, 1010).ready == 1220);
    CHECK(first.load(line, 2000).ready == 2004);
}

TEST_CASE_FIXTURE(TwoCores, "a flush by one core evicts from every level of both") {
    first.load(line, 0);
    second.load(line, 1000);
    second.flush(line, 1500);
    CHECK(first.load(line, 2000).ready == 2220);
}

TEST_CASE_FIXTURE(TwoCores, "the eleventh miss waits for a fill buffer, unless it is squashed") {
    for (u64 n = 0; n < 10; ++n) CHECK(first.load(line + n * page_size, 0).ready == 220);
    const PhysAddr eleventh = line + 10 * page_size;
    CHECK(first.load(eleventh, 0, 100).ready == never);
    CHECK(first.load(eleventh, 0).ready == 440);
}

TEST_CASE_FIXTURE(TwoCores, "a write takes the line from the other core") {
    first.load(line, 0);
    second.load(line, 1000);
    CHECK(first.load(line, 2000).ready == 2004);
    CHECK(second.own(line, 3000) == 3070);
    CHECK(second.own(line, 4000) == 4000);
    CHECK(first.load(line, 5000).ready == 5070);
}

TEST_CASE("sets behave as lists in order of last use") {
    struct Entry {};
    constexpr unsigned sets = 3, ways = 4;
    LruSets<Entry> actual{u64{sets} * ways, ways};
    std::list<int> model[sets];
    std::mt19937 random{1};
    for (int step = 0; step < 20000; ++step) {
        const auto key = static_cast<int>(random() % 20);
        const auto index = static_cast<u64>(key);
        std::list<int>& set = model[index % sets];
        const bool held = set.remove(key) > 0;
        if (random() % 8 == 0) {
            REQUIRE((actual.peek(index, index) != nullptr) == held);
            actual.erase(index, index);
            continue;
        }
        REQUIRE((actual.touch(index, index) != nullptr) == held);
        if (!held) actual.insert(index, index, {});
        set.push_front(key);
        if (set.size() > ways) set.pop_back();
    }
}

} // namespace wp::test
