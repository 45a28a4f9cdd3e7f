/* exits ITERATIONS kernel|monitor: a virtual machine exits again and again, to be served there. */
#include <string.h>

#include "inside.h"
#include "measure.h"

static void to_kernel(void) {
    uint32_t leaf = 0, subleaf = 0;
    __asm__ volatile("cpuid" : "+a"(leaf), "+c"(subleaf)::"rbx", "rdx");
}

static void to_monitor(void) { write_port(0x500, 0); }

int main(int argc, char** argv) {
    const long iterations = iterations_from(argc, argv);
    create_machine();
    enter_machine(AS_KERNEL);
    measure(iterations, argc > 2 && strcmp(argv[2], "monitor") == 0 ? to_monitor : to_kernel);
    return 0;
}
