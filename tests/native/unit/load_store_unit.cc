#include "cpu/load_store_unit.hh"

#include <doctest/doctest.h>

#include "unit/parts.hh"

namespace wp::test {

namespace {

using x86::Effect;

constexpr u64 base = 0x10000;
constexpr Cycle now = 10000, late = now + 100;

struct Rig : Surroundings {
    explicit Rig(const std::map<std::string, u64>& changes = {}) : Surroundings(changes) {
        for (const u64 offset : {0, 64, 4096}) memory.touch(access(Effect::Store, offset, 8), 0);
    }

    static Effect access(Effect::Kind kind, u64 offset, u8 bytes) {
        return {base + offset, PhysAddr{base + offset}, 1,     kind,
                bytes,         Effect::Target::Memory,  false, {1, 2, 3, 4, 5, 6, 7, 8}};
    }

    // It retires long after every load here.
    void store(u64 offset, u8 bytes, Cycle address = now, Cycle data = now) {
        memory.store<false, false>(
            {access(Effect::Store, offset, bytes), step, 0x500, now, address}, data, never);
        memory.commit(retires);
    }
    LoadStoreUnit::Loaded load(u64 offset, u8 bytes, Cycle issue = now + 5) {
        return memory.load<false, false>(
            {access(Effect::Load, offset, bytes), step, 0x600, now, issue}, never);
    }

    static constexpr Cycle retires = now + 200;
    Step step;
    x86::IntegerRegisters registers;
    LoadStoreUnit memory{params, core, translator, system, registers, 0, stats};
};

} // namespace

TEST_CASE("a load waits for a store's data exactly if they have a byte in common") {
    for (u64 offset = 0; offset < 40; ++offset)
        for (const u8 bytes : {1, 2, 4, 8, 16}) {
            Rig rig;
            rig.store(21, 8, now, late);
            const bool within = offset >= 21 && offset + bytes <= 29;
            const bool overlaps = offset < 29 && offset + bytes > 21;
            const Cycle blocked = Rig::retires + 1 + rig.params["core.blocked_forward_cycles"] + 4;
            CAPTURE(offset);
            CHECK(rig.load(offset, bytes).value == (within     ? late + 4
                                                    : overlaps ? blocked
                                                               : now + 9));
        }
}

TEST_CASE_FIXTURE(Rig, "the youngest of several stores serves a load") {
    store(0, 8, now, late);
    store(0, 8, now, now + 20);
    CHECK(load(0, 4).value == now + 24);
}

TEST_CASE_FIXTURE(Rig, "a store at the same offset of another page delays a load a little") {
    store(4096, 8, now, late);
    CHECK(load(8, 8).value == now + 9);
    CHECK(load(0, 8).value == now + 9 + params["core.page_alias_cycles"]);
}

TEST_CASE_FIXTURE(Rig, "a load across two lines takes longer") {
    CHECK(load(60, 8).value == now + 9 + params["core.split_load_cycles"]);
}

TEST_CASE("a load from the stack takes the store's register, where the core renames memory") {
    for (const u64 stores : {0, 16}) {
        Rig rig{{{"core.renamed_stores", stores}}};
        rig.step = {.flags = Step::Renames, .base = Step::Base::Stack};
        rig.store(0, 8, now, late);
        CHECK(rig.load(0, 8).value == late + (stores ? 0 : 4));
    }
}

TEST_CASE_FIXTURE(Rig, "a load passes a store whose address is late, until it is distrusted") {
    store(0, 8, late);
    CHECK(load(8, 8).value == now + 9);
    CHECK(load(0, 8).passed);
    memory.distrust(0x600);
    const LoadStoreUnit::Loaded held = load(0, 8);
    CHECK(!held.passed);
    CHECK(held.issued > late);
}

TEST_CASE_FIXTURE(Rig, "under SSBD a load waits even for a store to other bytes") {
    system.spec_ctrl = x86::spec_ctrl::ssbd;
    store(0, 8, late);
    CHECK(load(8, 8).issued > late);
}

TEST_CASE_FIXTURE(Rig, "passing a store restores the bytes that no younger store has written") {
    store(0, 8, late);
    store(2, 4);
    LoadStoreUnit::Store* passed = load(0, 1).passed;
    REQUIRE(passed);
    const LoadStoreUnit::Mark mark = memory.mark();
    std::vector<u8> restored;
    memory.pass(*passed, [&](PhysAddr, u8 byte) { restored.push_back(byte); });
    CHECK(restored == std::vector<u8>{1, 2, 7, 8});
    CHECK(load(0, 1).value == now + 9);
    memory.rollback(mark);
    CHECK(load(0, 1).passed == passed);
}

TEST_CASE_FIXTURE(Rig, "a wrong path's store serves that path alone") {
    const LoadStoreUnit::Mark mark = memory.mark();
    const Effect stored = access(Effect::Store, 0, 8), loaded = access(Effect::Load, 4, 4);
    memory.store<true, false>({stored, step, 0x500, now, now}, never, late);
    CHECK(memory.load<true, false>({loaded, step, 0x600, now, now + 5}, late).value >= never);
    memory.rollback(mark);
    CHECK(load(4, 4, now + 10).value == now + 14);
}

TEST_CASE_FIXTURE(Rig, "the queue has room until it holds 56 stores that have not committed") {
    for (int n = 0; n < 55; ++n) store(0, 8);
    CHECK(memory.room(false) == 0);
    CHECK(memory.room(true) > retires);
    store(0, 8);
    CHECK(memory.room(false) == retires + 1);
}

} // namespace wp::test
