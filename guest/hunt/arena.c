#include "arena.h"

#include <err.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { TRAP = 0xcc, MARGIN = 16 << 20, BLOCK = sizeof((struct victim_piece*)0)->code };

/* Code is written here first. A bit stands for a block. */
struct image {
    uint8_t* code;
    uint32_t used;
    uint32_t changed;
};
_Static_assert(ARENA_BYTES / BLOCK <= 32, "an image has a bit for each block");

static int device, victims_file;
static struct victim_later_layout layout;
static uint8_t* copy;
static struct image images[OF_TRAINER];

static void* mapped(void* address, size_t bytes, int rights, int flags, int file) {
    void* memory =
        mmap(address, bytes, rights, flags | (address ? MAP_FIXED_NOREPLACE : 0), file, 0);
    if (memory == MAP_FAILED) err(1, "mmap");
    return memory;
}

void open_arenas(const struct kernel_victim* kernel, uint64_t flip) {
    static uint8_t of_kernel[ARENA_BYTES];
    device = kernel->device;
    layout = later_layout(kernel);
    copy = (uint8_t*)(layout.arena ^ flip); /* NOLINT(performance-no-int-to-ptr): it is an alias */
    victims_file = memfd_create("victim", 0);
    if (ftruncate(victims_file, ARENA_BYTES) != 0) err(1, "the victim's code");
    images[OF_KERNEL].code = memset(of_kernel, TRAP, ARENA_BYTES);
    images[OF_VICTIM].code =
        memset(mapped(NULL, ARENA_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, victims_file), TRAP,
               ARENA_BYTES);
}

void map_victim(void) {
    mapped(copy, ARENA_BYTES, PROT_READ | PROT_EXEC, MAP_SHARED | MAP_POPULATE, victims_file);
}

void map_trainer(void) {
    mapped(copy - MARGIN, ARENA_BYTES + (size_t)2 * MARGIN, PROT_READ | PROT_WRITE | PROT_EXEC,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

void begin_loading(enum arena arena) {
    if (arena == OF_TRAINER) return;
    struct image* image = &images[arena];
    image->changed = image->used;
    for (; image->used != 0; image->used &= image->used - 1)
        memset(image->code + (size_t)__builtin_ctz(image->used) * BLOCK, TRAP, BLOCK);
}

void load(enum arena arena, int32_t offset, const void* code, size_t length) {
    const int64_t margin = arena == OF_TRAINER ? MARGIN : 0;
    if (offset < -margin || offset + (int64_t)length > ARENA_BYTES + margin)
        errx(1, "a piece of code lies outside its arena");
    memcpy((arena == OF_TRAINER ? copy : images[arena].code) + offset, code, length);
    for (size_t at = (size_t)offset / BLOCK; margin == 0 && at * BLOCK < offset + length; ++at)
        images[arena].used |= 1U << at;
}

void load_model(int32_t offset, unsigned model) {
    enum { SITE_BYTES = 5 };
    /* Linux goes by the half of the line in which the branch itself would end. */
    const unsigned last_byte = (unsigned)offset + (model == MODEL_OF_RETURN ? 0 : 1);
    const unsigned half = last_byte / MODEL_BYTES % 2;
    uint8_t site[SITE_BYTES];
    memcpy(site, layout.models[model][half], sizeof site);
    if (site[0] == DIRECT_CALL || site[0] == DIRECT_JUMP) {
        const uint64_t from = layout.first_model + (uint64_t)(2 * model + half) * MODEL_BYTES;
        uint32_t distance = 0;
        memcpy(&distance, site + 1, sizeof distance);
        distance += (uint32_t)(from - (layout.arena + (uint64_t)offset));
        memcpy(site + 1, &distance, sizeof distance);
    }
    load(OF_KERNEL, offset, site, sizeof site);
}

void end_loading(enum arena arena) {
    if (arena != OF_KERNEL) return;
    const struct image* image = &images[arena];
    for (uint32_t left = image->changed | image->used; left != 0; left &= left - 1) {
        struct victim_piece piece = {(uint32_t)__builtin_ctz(left) * BLOCK, BLOCK, {0}};
        memcpy(piece.code, image->code + piece.offset, BLOCK);
        if (ioctl(device, VICTIM_LOAD_ARENA, &piece) != 0) err(1, "the kernel's arena");
    }
}

victim_code* victim_at(uint32_t offset) { return (victim_code*)(copy + offset); }

trainer_code* trainer_at(uint32_t offset) { return (trainer_code*)(copy + offset); }
