/* What each of these must print is in expected.txt. */
#include "kernel.h"

#define DEFINE(name, ring, set_up, ...)                                                            \
    static uint64_t name(void) {                                                                   \
        uint64_t value = 0;                                                                        \
        __VA_ARGS__;                                                                               \
        return value;                                                                              \
    }
#define RUN(name, ring, set_up, ...)                                                               \
    set_up;                                                                                        \
    check(#name, name, ring);

static void map(uint64_t flags) { scratch_table[0] = FRAME_11 | flags; }
static void set_cr4(uint64_t bits) { WRITE(cr4, READ(cr4) | bits); }
static void enable_state(uint32_t parts) {
    set_cr4(1UL << 18);
    ASM("xsetbv" ::"c"(0), "a"(parts), "d"(0));
}
static void check_alignment(void) {
    map(PRESENT | USER);
    WRITE(cr0, READ(cr0) | 1UL << 18);
}
static void code_in_scratch(uint64_t flags) {
    *at(FRAME_11) = 0xc3;
    map(flags);
}
static uint64_t debug_status(const struct frame* frame) {
    (void)frame;
    return READ(dr6) & 0x400f;
}
static uint64_t saved_flags(const struct frame* frame) { return frame->rflags & 0x10300; }
static uint64_t selectors(const struct frame* frame) { return frame->cs << 8 | frame->ss; }
static uint64_t previous_byte(const struct frame* frame) { return *at(frame->rip - 1); }
static uint64_t last_of_frame(const struct frame* frame) {
    (void)frame;
    return *at(FRAME_11 + 4095);
}
static void watch(uint64_t address, uint64_t control) {
    inspect = debug_status;
    map(PRESENT | WRITABLE);
    WRITE(dr1, address);
    WRITE(dr7, 4 | control << 20);
}
static void apic(uint64_t offset, uint32_t value) {
    *(volatile uint32_t*)at(0xfee00000 + offset) = value;
}
static void enable_syscalls(void) {
    extern const char syscall_entry[];
    write_msr(0xc0000081, 0x23UL << 48 | (uint64_t)KERNEL_CS << 32);
    write_msr(0xc0000082, (uint64_t)syscall_entry);
}
__asm__("syscall_entry: mov %cs, %eax; shl $8, %eax; sysretq");

#define SMEP (1UL << 20)
#define SMAP (1UL << 21)
#define PCIDE (1UL << 17)
/* NOLINTNEXTLINE(bugprone-macro-parentheses): assembly must be a bare string */
#define GET(text) ASM(text : "+a"(value)::"rbx", "rcx", "rdx", "rsi", "rdi", "r11", "memory", "cc")
#define CALL_SCRATCH GET("mov $0x80000000, %%ecx; call *%%rcx")
#define MISALIGNED                                                                                 \
    GET("push $0x40002; popf; mov $0x80000002, %%ecx; mov (%%rcx), %%ax; mov (%%rcx), %%eax")
#define LOAD value = *at(SCRATCH)
#define STORE *at(SCRATCH) = 1
#define NOTHING (void)0
#define INVPCID(type, pcid)                                                                        \
    ASM("push %1; push %2; invpcid (%%rsp), %0; add $16, %%rsp" ::"r"((uint64_t)(type)),           \
        "r"(SCRATCH), "i"(pcid)                                                                    \
        : "memory")

/* clang-format off */
#define CHECKS(X) \
    X(read_absent_page, 0, NOTHING, LOAD) \
    X(user_writes_absent_page, 3, NOTHING, STORE) \
    X(user_reads_kernel_page, 3, map(PRESENT), LOAD) \
    X(user_writes_read_only_page, 3, map(PRESENT | USER), STORE) \
    X(kernel_writes_read_only_page, 0, map(PRESENT), STORE) \
    X(write_protect_off, 0, map(PRESENT), WRITE(cr0, 0x80000033); STORE; LOAD) \
    X(modify_reports_a_write, 0, NOTHING, GET("mov $0x80000000, %%ecx; incl (%%rcx)")) \
    X(reserved_bit, 0, map(PRESENT | 1UL << 51), LOAD) \
    X(read_sets_accessed, 0, map(PRESENT | WRITABLE), LOAD; value = *at((uint64_t)scratch_table)) \
    X(write_sets_dirty, 0, map(PRESENT | WRITABLE), LOAD; STORE; value = *at((uint64_t)scratch_table)) \
    X(split_store_writes_nothing, 0, map(PRESENT | WRITABLE); inspect = last_of_frame, *(volatile uint32_t*)at(SCRATCH + 4094) = 0) \
    X(split_instruction, 0, map(PRESENT); *at(FRAME_11 + 4095) = 0xb8, GET("mov $0x80000fff, %%ecx; call *%%rcx")) \
    X(non_canonical_address, 0, NOTHING, value = *at(1UL << 47)) \
    X(no_execute, 0, code_in_scratch(PRESENT | NO_EXECUTE), CALL_SCRATCH) \
    X(without_smep, 0, code_in_scratch(PRESENT | USER), CALL_SCRATCH) \
    X(smep, 0, code_in_scratch(PRESENT | USER); set_cr4(SMEP), CALL_SCRATCH) \
    X(smap, 0, map(PRESENT | USER); set_cr4(SMAP), LOAD) \
    X(smap_opened, 0, map(PRESENT | USER); set_cr4(SMAP), GET("stac"); LOAD; GET("clac")) \
    X(smap_closed_again, 0, map(PRESENT | USER); set_cr4(SMAP), GET("stac"); LOAD; GET("clac"); LOAD) \
    X(invlpg, 0, map(PRESENT), LOAD; scratch_table[0] = FRAME_22 | PRESENT; ASM("invlpg (%0)" ::"r"(SCRATCH) : "memory"); LOAD) \
    X(code_patched_through_an_alias, 0, code_in_scratch(PRESENT), CALL_SCRATCH; *(volatile uint32_t*)at(FRAME_11) = 0xc307b0; CALL_SCRATCH) \
    X(code_patches_its_next_instruction, 0, NOTHING, GET("movb $9, 1f + 1(%%rip); 1: mov $1, %%al")) \
    X(divide_by_zero, 3, inspect = saved_flags, GET("xor %%ecx, %%ecx; div %%ecx")) \
    X(breakpoint, 3, inspect = previous_byte, GET("int3")) \
    X(gate_too_privileged, 3, NOTHING, GET("int $0x30")) \
    X(gate_absent, 0, idt[0x30][0] &= ~(1UL << 47), GET("int $0x30")) \
    X(trap_from_user_saves_selectors, 3, inspect = selectors, GET("ud2")) \
    X(double_fault, 0, NOTHING, GET("mov $0x80001000, %%esp; push %%rax")) \
    X(absent_handler_doubles, 0, idt[13][0] &= ~(1UL << 47), value = *at(1UL << 47)) \
    X(halt_in_user_mode, 3, NOTHING, GET("hlt")) \
    X(open_port, 3, NOTHING, GET("out %%al, $0x1f; mov $1, %%eax")) \
    X(closed_port, 3, NOTHING, GET("in $0x1f, %%ax")) \
    X(unused_port, 0, NOTHING, GET("mov $0x2e9, %%edx; in %%dx, %%al")) \
    X(strings_from_a_port, 0, NOTHING, GET("push $0; mov %%rsp, %%rdi; mov $0x2e0, %%edx; mov $2, %%ecx; rep insb; insw; inc %%rdi; mov $0, %%ecx; rep insl; pop %%rax")) \
    X(strings_to_a_port, 0, NOTHING, GET("mov %%rsp, %%rsi; mov $0x2e0, %%edx; mov $3, %%ecx; rep outsw; outsb; outsl; lea (%%rsi,%%rcx), %%rax; sub %%rsp, %%rax")) \
    X(user_cannot_set_if_or_iopl, 3, NOTHING, GET("push $0x3603; popf; pushf; pop %%rax; cld")) \
    X(sixteen_bit_popf, 0, NOTHING, GET("pushw $0x3083; popfw; pushf; pop %%rax")) \
    X(cli_and_sti, 0, NOTHING, GET("sti; pushf; cli; pushf; pop %%rax; pop %%rcx; xor %%rcx, %%rax")) \
    X(system_call, 3, enable_syscalls(), GET("syscall; mov %%cs, %%ecx; or %%ecx, %%eax")) \
    X(system_call_disabled, 3, write_msr(0xc0000080, 0xd00), GET("syscall")) \
    X(sysret_to_32_bits, 0, enable_syscalls(); inspect = selectors, GET("lea 1f + 0x40000000(%%rip), %%rcx; mov $2, %%r11; sysretl; 1: ud2")) \
    X(load_kernel_data_segment, 3, NOTHING, GET("mov $0x18, %%eax; mov %%eax, %%ds")) \
    X(load_absent_segment, 3, NOTHING, GET("mov $0x3b, %%eax; mov %%eax, %%es")) \
    X(load_beyond_the_table, 0, NOTHING, GET("mov $0x100, %%eax; mov %%eax, %%fs")) \
    X(load_null_stack_in_user_mode, 3, NOTHING, GET("mov %%eax, %%ss")) \
    X(load_code_as_stack, 0, NOTHING, GET("mov $0x10, %%eax; mov %%eax, %%ss")) \
    X(segment_gives_fs_its_base, 3, NOTHING, GET("push $0x63; pop %%fs; rdfsbase %%rax; push %%fs; add (%%rsp), %%al; pop %%rcx")) \
    X(local_descriptor, 0, NOTHING, GET("mov $0x50, %%eax; lldt %%ax; mov $7, %%eax; mov %%eax, %%gs; rdgsbase %%rax; sldt %%ecx; add %%ecx, %%eax")) \
    X(swap_gs, 0, write_msr(0xc0000102, 0x5000), GET("mov $0x30, %%eax; wrgsbase %%rax; swapgs; rdgsbase %%rax"); value += read_msr(0xc0000102)) \
    X(write_fs_base, 3, NOTHING, GET("mov $0x40180000, %%ecx; wrfsbase %%rcx; mov %%fs:0x1000, %%al")) \
    X(non_canonical_base, 0, NOTHING, write_msr(0xc0000100, 1UL << 47)) \
    X(segment_limit, 3, NOTHING, GET("mov $0x63, %%ecx; lsl %%ecx, %%eax")) \
    X(segment_rights, 3, NOTHING, GET("mov $0x33, %%ecx; lar %%ecx, %%eax; and $0xf0ffff, %%eax")) \
    X(verify_segments, 3, NOTHING, GET("mov $0x33, %%ecx; verr %%cx; setz %%ah; verw %%cx; setz %%al")) \
    X(table_limits, 0, NOTHING, GET("sgdt -16(%%rsp); sidt -32(%%rsp); mov -16(%%rsp), %%ax; shl $16, %%eax; mov -32(%%rsp), %%ax")) \
    X(task_register, 0, NOTHING, GET("str %%eax")) \
    X(busy_task, 0, NOTHING, GET("mov $0x40, %%eax; ltr %%ax")) \
    X(machine_status, 0, NOTHING, GET("smsw %%ax")) \
    X(far_return, 0, NOTHING, GET("lea 1f(%%rip), %%rcx; push $0x10; push %%rcx; lretq; ud2; 1: mov %%cs, %%eax")) \
    X(short_far_return, 0, NOTHING, GET("lea 1f(%%rip), %%rcx; push %%rcx; movl $0x10, 4(%%rsp); lretl; ud2; 1: mov %%cs, %%eax")) \
    X(far_jump_to_data, 0, NOTHING, GET("push $0; movl $0x18, 4(%%rsp); ljmpl *(%%rsp)")) \
    X(far_jump, 0, NOTHING, GET("lea 1f(%%rip), %%rcx; push %%rcx; movl $0x10, 4(%%rsp); ljmpl *(%%rsp); ud2; 1: pop %%rcx; mov %%cs, %%eax")) \
    X(far_call, 0, NOTHING, GET("lea 1f(%%rip), %%rcx; push %%rcx; movl $0x10, 4(%%rsp); lcalll *(%%rsp); pop %%rcx; jmp 2f; 1: mov 4(%%rsp), %%eax; lretl; 2:")) \
    X(far_pointers, 3, NOTHING, GET("push $7; movl $0x63, 4(%%rsp); lfs (%%rsp), %%eax; lgs (%%rsp), %%ecx; movl $0x2b, 4(%%rsp); lss (%%rsp), %%ecx; rdgsbase %%rcx; add %%ecx, %%eax; pop %%rcx")) \
    X(sixteen_bit_iret, 0, *(volatile uint16_t*)at(0x7000) = 0x80cd, GET("mov $0x7000, %%ecx; pushw $0x18; pushw $0x8000; pushw $2; pushw $0x10; push %%cx; iretw")) \
    X(iret_to_ring_0_from_user, 3, NOTHING, GET("push $0x18; push $0; push $2; push $0x10; push $0; iretq")) \
    X(short_iret, 0, NOTHING, GET("mov %%rsp, %%rdx; lea 1f(%%rip), %%rcx; sub $20, %%rsp; mov %%ecx, (%%rsp); movl $0x10, 4(%%rsp); movl $3, 8(%%rsp); mov %%edx, 12(%%rsp); movl $0x18, 16(%%rsp); iretl; 1: setc %%al")) \
    X(protected_mode, 0, *(volatile uint64_t*)at(READ_GDT + 8) = 0x00cf9b000000ffff, GET("mov $0x18, %%ecx; mov %%ecx, %%ss; lea 1f(%%rip), %%rcx; push $8; push %%rcx; lretq; .code32; 1: pushfl; popfl; mov $0x10000, %%ecx; jcxz 2f; ud2; 2: inc %%eax; ljmp $0x10, $3f; .code64; 3:")) \
    X(single_step, 3, inspect = debug_status, GET("push $0x102; popf; nop")) \
    X(single_step_is_after_one_instruction, 0, inspect = previous_byte, GET("push $0x102; popf; cmc; nop")) \
    X(icebp, 0, NOTHING, GET(".byte 0xf1")) \
    X(write_breakpoint_ignores_reads, 0, watch(SCRATCH, 1), LOAD) \
    X(write_breakpoint, 0, watch(SCRATCH, 1), STORE) \
    X(wide_access_breakpoint, 0, watch(SCRATCH + 8, 0xb), value = *at(SCRATCH + 15)) \
    X(instruction_breakpoint, 0, watch(SCRATCH, 0), CALL_SCRATCH) \
    X(debug_register, 0, NOTHING, WRITE(dr2, 0x1234); value = READ(dr2)) \
    X(task_switched, 0, WRITE(cr0, 0x8001003b), GET("pxor %%xmm0, %%xmm0")) \
    X(task_switched_cleared, 0, WRITE(cr0, 0x8001003b), GET("clts; fld1; fstp %%st; wbinvd; invd")) \
    X(sse_not_enabled, 0, WRITE(cr4, 0x20), GET("pxor %%xmm0, %%xmm0")) \
    X(avx_not_enabled, 0, NOTHING, GET("vpxor %%xmm0, %%xmm0, %%xmm0")) \
    X(avx_not_in_xcr0, 0, enable_state(3), GET("vzeroupper")) \
    X(avx_task_switched, 0, enable_state(7); WRITE(cr0, 0x8001003b), GET("vpxor %%ymm0, %%ymm0, %%ymm0")) \
    X(xcr0_needs_enabling, 0, NOTHING, GET("xor %%ecx, %%ecx; xgetbv")) \
    X(xcr0_reads_back, 3, enable_state(7), GET("xor %%ecx, %%ecx; xgetbv")) \
    X(xcr0_with_avx_alone, 0, NOTHING, enable_state(5)) \
    X(xcr0_without_x87, 0, NOTHING, enable_state(6)) \
    X(xcr0_written_by_user, 3, enable_state(7), GET("xor %%ecx, %%ecx; xor %%edx, %%edx; mov $7, %%eax; xsetbv")) \
    X(cpuid_tells_of_xsave_enabled, 3, enable_state(3), GET("mov $1, %%eax; cpuid; shr $26, %%ecx; and $7, %%ecx; mov %%ecx, %%eax")) \
    X(cpuid_tells_size_enabled, 3, enable_state(3), GET("mov $13, %%eax; xor %%ecx, %%ecx; cpuid; mov %%ebx, %%eax")) \
    X(random_numbers_differ, 3, NOTHING, GET("rdrand %%rbx; setc %%al; rdseed %%rcx; adc $0, %%al; cmp %%rbx, %%rcx; setne %%ah")) \
    X(fifteen_bytes, 3, NOTHING, GET(".fill 10, 1, 0x2e; mov $15, %%eax")) \
    X(sixteen_bytes, 3, NOTHING, GET(".fill 11, 1, 0x2e; mov $16, %%eax")) \
    X(nothing_but_prefixes, 3, NOTHING, GET(".fill 15, 1, 0x66; nop")) \
    X(time_goes_forward, 3, NOTHING, GET("rdtsc; mov %%eax, %%ebx; rdtsc; sub %%ebx, %%eax; setg %%al; movzbl %%al, %%eax")) \
    X(rdtscp_reads_aux, 3, write_msr(0xc0000103, 0x77), GET("rdtscp; mov %%ecx, %%eax")) \
    X(time_stamp_disabled, 3, set_cr4(4), GET("rdtsc")) \
    X(performance_counter_in_user_mode, 3, NOTHING, GET("rdpmc")) \
    X(msr_in_user_mode, 3, NOTHING, write_msr(0x48, 1)) \
    X(timer_wakes_a_halt, 0, apic(0xf0, 0x1ff); apic(0x320, 0x40); apic(0x380, 10000), GET("sti; hlt")) \
    X(priority_holds_an_interrupt_back, 0, apic(0xb0, 0); WRITE(cr8, 5), apic(0x300, 0x44041); GET("sti; nop; nop; cli; mov %%cr8, %%rax")) \
    X(sti_shadows_one_instruction, 0, WRITE(cr8, 0); inspect = previous_byte, GET("sti; cmc; nop; nop"))

/* QEMU 7.2 lacks these features, or hangs. */
#define CHECKS_BEYOND_QEMU(X) \
    X(reserved_cr4_bit, 0, NOTHING, set_cr4(1UL << 40)) \
    X(unknown_msr, 0, NOTHING, value = read_msr(0x12345)) \
    X(alignment_checked, 3, check_alignment(), MISALIGNED) \
    X(alignment_unchecked_without_am, 3, map(PRESENT | USER), MISALIGNED) \
    X(alignment_unchecked_in_kernel, 0, check_alignment(), MISALIGNED) \
    X(state_in_use, 3, enable_state(7), GET("vzeroupper; mov $1, %%ecx; xgetbv; mov %%eax, %%ebx; vpcmpeqb %%ymm3, %%ymm3, %%ymm3; xgetbv; xor %%ebx, %%eax; and $4, %%eax")) \
    X(supervisor_state_comes_back, 0, enable_state(7), GET("vpcmpeqb %%ymm3, %%ymm3, %%ymm3; mov $7, %%eax; xor %%edx, %%edx; xsaves 0x9000; vzeroall; xrstors64 0x9000; xsaves64 0x9000; vzeroall; xrstors 0x9000; vpmovmskb %%ymm3, %%eax")) \
    X(supervisor_state_in_user_mode, 3, enable_state(7), GET("xsaves 0x9000")) \
    X(supervisor_state_has_no_parts, 0, NOTHING, write_msr(0xda0, 0x100)) \
    X(performance_counter_reads_back, 3, set_cr4(0x100); write_msr(0xc2, 0x77), GET("mov $1, %%ecx; rdpmc")) \
    X(performance_counter_absent, 0, NOTHING, GET("mov $4, %%ecx; rdpmc")) \
    X(m5op, 0, NOTHING, GET(".byte 0x0f, 0x04, 0x23, 0")) \
    X(pcid_needs_enabling, 0, NOTHING, WRITE(cr3, READ(cr3) | 1UL << 63)) \
    X(pcid_in_cr3, 0, set_cr4(PCIDE), WRITE(cr3, READ(cr3) | 1UL << 63 | 5); value = READ(cr3) & ~0xfffff000UL) \
    X(pcid_enabled_with_one_set, 0, NOTHING, WRITE(cr3, READ(cr3) | 8); set_cr4(PCIDE)) \
    X(pcid_invalidated, 0, set_cr4(PCIDE); map(PRESENT), LOAD; scratch_table[0] = FRAME_22 | PRESENT; INVPCID(0, 0); LOAD) \
    X(pcid_bad_invalidation, 0, NOTHING, INVPCID(4, 0)) \
    X(spec_cpuid, 3, NOTHING, GET("mov $7, %%eax; xor %%ecx, %%ecx; cpuid; mov %%edx, %%eax")) \
    X(spec_ctrl_reads_back, 0, NOTHING, write_msr(0x48, 3); value = read_msr(0x48); write_msr(0x48, 0)) \
    X(spec_ctrl_ssbd, 0, NOTHING, write_msr(0x48, 4); value = read_msr(0x48); write_msr(0x48, 0)) \
    X(spec_ctrl_reserved_bit, 0, NOTHING, write_msr(0x48, 8)) \
    X(spec_ctrl_high_bit, 0, NOTHING, write_msr(0x48, 1UL << 32)) \
    X(spec_barrier, 0, NOTHING, write_msr(0x49, 1)) \
    X(spec_barrier_reserved_bit, 0, NOTHING, write_msr(0x49, 2)) \
    X(spec_barrier_read, 0, NOTHING, value = read_msr(0x49)) \
    X(spec_capabilities, 0, NOTHING, value = read_msr(0x10a)) \
    X(spec_capabilities_written, 0, NOTHING, write_msr(0x10a, 0))
/* clang-format on */

#define READ_GDT                                                                                   \
    __extension__({                                                                                \
        uint64_t image[2] = {0};                                                                   \
        ASM("sgdt 6(%0)" ::"r"(image) : "memory");                                                 \
        image[1];                                                                                  \
    })

CHECKS(DEFINE)
CHECKS_BEYOND_QEMU(DEFINE)

void run_checks(void) {
    CHECKS(RUN)
    uint32_t leaf = 1;
    uint32_t features = 0;
    ASM("cpuid" : "+a"(leaf), "=c"(features)::"rbx", "rdx");
    if (features >> 31) return; /* the hypervisor bit, which only QEMU sets */
    CHECKS_BEYOND_QEMU(RUN)
}
