/* For abuse.py, which spoils the control block and the nested tables at each m5op. */
#include "host.h"

static uint64_t enter_spoilt(void) {
    const void* code = GUEST("1: mov $0x80000000, %%eax; incb (%%rax); rdtsc; mov %%cr3, %%rax;"
                             "mov %%rax, %%cr3; out %%al, $0x80; mov $0x48, %%ecx; rdmsr; wrmsr;"
                             "sti; int3; pushf; popf; hlt");
    start(code);
    for (int entries = 0; entries < 4; ++entries) {
        ASM(".byte 0x0f, 0x04, 0x23, 0" ::"D"(control_block), "S"(nested_leaves), "d"(nested_tables)
            : "rax", "memory");
        enter();
    }
    return 0;
}

void run_checks(void) {
    clean_up = finish;
    for (;;) check("", enter_spoilt, 0);
}
