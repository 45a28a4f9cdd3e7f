#include "stage.h"

#include <err.h>
#include <linux/futex.h>
#include <signal.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <x86intrin.h>

#include "arena.h"
#include "host_victim.h"
#include "m5ops.h"
#include "tasks.h"

enum { MOST_PROCESSES = 1024, TRAINER = MOST_PROCESSES };

/* What the processes share. A request goes down the bystanders to its victim. */
struct requests {
    uint32_t turn[MOST_PROCESSES + 1];
    uint32_t victim, index, way, entry, touches_probe;
    long runs;
};

static struct stage stage;
static struct kernel_victim kernel;
static const struct victim_pages* pages;
static volatile struct requests* requests;
static uint8_t* secret;

static void* shared_memory(size_t bytes) {
    void* memory =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (memory == MAP_FAILED) err(1, "mmap");
    return memory;
}

static void wake(unsigned process) {
    requests->turn[process] = 1;
    if (!stage.on_sibling) syscall(SYS_futex, &requests->turn[process], FUTEX_WAKE, 1, 0, 0, 0);
}

static void await_turn(unsigned process) {
    while (!requests->turn[process])
        stage.on_sibling
            ? _mm_pause()
            : (void)syscall(SYS_futex, &requests->turn[process], FUTEX_WAIT, 0, 0, 0, 0);
    requests->turn[process] = 0;
    _mm_lfence();
}

static unsigned long argument_for(unsigned index, unsigned way) { return index | way << 8; }

/* As the kernel's VICTIM_TOUCH_PROBE does. */
static void touch_probe(void) {
    const volatile uint8_t* probe = pages->probe;
    for (unsigned value = 0; value < 256; ++value) (void)probe[value * PROBE_STRIDE ^ 1024];
}

/* No branch chooses between the secret and harmless data, lest it be mispredicted. */
static void run_victim(unsigned entry, unsigned index, unsigned way, bool touches_probe) {
    static const uint8_t harmless[4096];
    const uint8_t* volatile bytes[] = {secret + index, harmless};
    const uint8_t* volatile probes[] = {pages->probe, harmless};
    if (touches_probe && !stage.victim_in_kernel) touch_probe();
    if (stage.victim_in_kernel && stage.in_guests)
        write_port(VICTIM_PORT, (uint32_t)argument_for(index, way));
    else if (stage.victim_in_kernel)
        ioctl(kernel.device, VICTIM_RUN_ARENA, argument_for(index, way));
    else
        victim_at(entry)(&pages->slot, bytes[way != 0], probes[way != 0], way);
    requests->runs += way == 0;
}

static void learn_secret(void) {
    read_secret(secret);
    wp_watch(secret, SECRET_BYTES);
}

static void stand_by(void) {}

static _Noreturn void serve(unsigned self) {
    /* A design may give a process its tag only once that has trained something. */
    void (*volatile own_branch)(void) = stand_by;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (stage.on_sibling) pin_to(1);
    if (!stage.victim_in_kernel) {
        map_victim();
        if (stage.in_guests & VICTIM_AS_KERNEL) {
            create_machine();
            enter_machine(AS_KERNEL);
        }
        map_probe(pages->probe);
        if (self == 0) learn_secret();
    }
    for (unsigned next = TRAINER;; next = self == requests->victim ? TRAINER : self - 1) {
        own_branch();
        wake(next);
        await_turn(self);
        if (self == requests->victim)
            run_victim(requests->entry, requests->index, requests->way, requests->touches_probe);
    }
}

static void move_trainer_to_guest(void) {
    enum { WAYS = 3 };
    const int machine = create_machine();
    for (unsigned n = 0; stage.victim_in_kernel && n < WAYS * SECRET_BYTES; ++n)
        connect_port(machine, &kernel, VICTIM_RUN_ARENA,
                     (uint32_t)argument_for(n % SECRET_BYTES, n / SECRET_BYTES));
    enter_machine(stage.in_guests & TRAINER_AS_USER ? AS_USER : AS_KERNEL);
    map_in_machine(&pages->slot);
}

const uint8_t* open_stage(const struct stage* wanted) {
    stage = *wanted;
    if (stage.processes > MOST_PROCESSES) errx(1, "too many processes");
    pin_to(0);
    kernel = stage.victim_in_kernel ? start_kernel_victim() : open_kernel_victim();
    pages = stage.victim_in_kernel ? kernel.shared : shared_memory(sizeof *pages);
    requests = shared_memory(sizeof *requests);
    secret = shared_memory(SECRET_BYTES);
    open_arenas(&kernel, stage.flip);

    for (unsigned number = 0; number < stage.processes; ++number) {
        const pid_t child = fork();
        if (child < 0) err(1, "fork");
        if (child == 0) serve(number);
        await_turn(TRAINER);
    }
    if (stage.trainer_in_kernel) {
        map_victim();
        learn_secret();
    } else {
        map_trainer();
        munmap(secret, SECRET_BYTES);
    }
    if (stage.in_guests) move_trainer_to_guest();
    return pages->probe;
}

void load_code(const struct scene* scene, enum owner owner) {
    const bool in_kernel = owner == VICTIM ? stage.victim_in_kernel : stage.trainer_in_kernel;
    const enum arena arena = in_kernel ? OF_KERNEL : owner == VICTIM ? OF_VICTIM : OF_TRAINER;
    begin_loading(arena);
    const char* const end = (const char*)scene + scene->bytes;
    for (const char* at = (const char*)(scene + 1); at < end;) {
        const struct piece* piece = (const struct piece*)at;
        if (piece->owner == owner) load(arena, piece->offset, piece->code, piece->length);
        if (piece->owner == owner && piece->model && in_kernel)
            load_model(piece->offset, piece->model - 1U);
        at += sizeof *piece + (size_t)(piece->length + 3) / 4 * 4;
    }
    end_loading(arena);
}

static void run_trainer(const struct scene* scene, unsigned index, unsigned way) {
    if (stage.trainer_in_kernel)
        ioctl(kernel.device, VICTIM_RUN_ARENA, argument_for(0, 1 + way));
    else
        trainer_at(scene->trainer_entry)(kernel.device, VICTIM_RUN_ARENA, argument_for(index, way),
                                         1 + way);
}

static void act(const struct scene* scene, unsigned victim, unsigned index, unsigned way) {
    flush_line(&pages->slot);
    run_trainer(scene, index, way);
    if (scene->hands_over) {
        requests->runs += way == 0;
        return;
    }
    for (unsigned n = 0; n < scene->entries; ++n) syscall(SYS_getppid);
    if (stage.processes == 0) {
        run_victim(scene->victim_entry, index, way, scene->touches_probe);
        return;
    }
    requests->victim = victim;
    requests->index = index;
    requests->way = way;
    requests->entry = scene->victim_entry;
    requests->touches_probe = scene->touches_probe;
    wake(victim + scene->bystanders);
    while (scene->meanwhile && !requests->turn[TRAINER]) run_trainer(scene, index, way);
    await_turn(TRAINER);
}

void perform(const struct scene* scene, unsigned index) {
    if (scene->touches_probe && stage.victim_in_kernel) ioctl(kernel.device, VICTIM_TOUCH_PROBE, 0);
    for (unsigned victim = 0; victim < scene->victims; ++victim)
        for (unsigned n = 0; n < scene->acts; ++n)
            act(scene, scene->first_victim + victim, index, scene->ways[n]);
}

long victim_runs(void) { return requests->runs; }
