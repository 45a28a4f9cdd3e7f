/*
 * What only ring 0 can time. It runs on a bare simulated machine, from the state in which a kernel
 * is entered. An m5op, with the rounds in RDI, ends each loop, and the host reads the clock.
 */
	.set ROUNDS, 1000
	.set PAGE_TABLES, 0x10000
	.set USER_ACCESS, 4

.macro lap
	mov	$ROUNDS, %edi
	.byte	0x0f, 0x04, 0x23, 0
.endm

.macro timed instruction:vararg
	mov	$ROUNDS, %ebx
1:	\instruction
	dec	%ebx
	jnz	1b
	lap
.endm

.macro write_msr number, high, low
	mov	\number, %ecx
	mov	\high, %edx
	mov	\low, %eax
	wrmsr
.endm

	.text
start:
	orb	$USER_ACCESS, PAGE_TABLES
	orb	$USER_ACCESS, PAGE_TABLES + 4096
	mov	%cr3, %rsi
	lap
	timed	mov %rsi, %cr3
	timed	verw data_segment(%rip)
	write_msr $0x49, $0, $1			/* PRED_CMD */
	lap
	timed	wrmsr

	lea	kernel(%rip), %rsi
	write_msr $0xc0000082, $0, %esi		/* LSTAR */
	write_msr $0xc0000081, $0x00230010, $0	/* STAR */
	write_msr $0xc0000080, $0, $0x501	/* EFER, with SYSCALL */
	lea	user(%rip), %rcx
	mov	$2, %r11d
kernel:
	sysretq
user:
	lap
	timed	syscall

data_segment:
	.word	0x18
