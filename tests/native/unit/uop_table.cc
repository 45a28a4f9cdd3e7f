#include <doctest/doctest.h>

#include "cpu/uops/table.hh"

namespace wp::test {

namespace {

u32 latency_of(const std::string& form, const x86::Dataflow& flow = {}) {
    UopTable::Source source;
    auto& [rows, units] = source;
    const auto latency = [](u64 cycles) { return UopTable::Fields{{"latency", cycles}}; };
    rows.emplace_back(UopTable::Names{"measured r64"}, latency(7));
    units.emplace_back(UopTable::Names{"not"}, latency(1), UopTable::Fields{});
    units.emplace_back(UopTable::Names{"por"}, latency(2), UopTable::Fields{});
    units.emplace_back(UopTable::Names{"mul"}, latency(3), UopTable::Fields{});
    return UopTable{source}.find(form, flow).latency;
}

} // namespace

TEST_CASE("a form that the table lacks is timed by its unit, or else as the simplest of its kind") {
    CHECK(latency_of("mul r64") == 3);
    CHECK(latency_of("new r64") == 1);
    CHECK(latency_of("new x,x", {.floats = true}) == 2);
}

TEST_CASE("a row of the table holds for a form that no unit names") {
    CHECK(latency_of("measured r64") == 7);
}

TEST_CASE("bytes that cannot run take no unit's time") { CHECK(latency_of("") == 0); }

} // namespace wp::test
