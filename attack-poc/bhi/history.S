/*
 * long ioctl_with_history(int device, unsigned request, unsigned long argument, uint32_t history)
 *
 * A taken branch shifts two bits into the history, and those include the low two bits of its
 * target. So each step takes one of four neighbouring branches to one of four neighbouring bytes.
 * The lowest bits of `history` come last, and survive furthest into the kernel.
 */
#include <sys/syscall.h>

	.text
	.globl ioctl_with_history
	.type ioctl_with_history, @function
ioctl_with_history:
	movl	$64, %eax
1:	decl	%eax
	jnz	1b
	.rept 16
	roll	$2, %ecx
	movb	%cl, %al
	shlb	$6, %al
	cmpb	$0x40, %al
	.balign 8
	jb	2f
	je	3f
	jo	4f
	jmp	5f
	.skip 4, 0xcc
2:	nop
3:	nop
4:	nop
5:
	.endr
	movl	$SYS_ioctl, %eax
	syscall
	/* What the kernel has trained last may land late, and must still find the thread there. */
	movq	%rax, %rdx
	movl	$SYS_sched_yield, %eax
	syscall
	movq	%rdx, %rax
	ret
	.size ioctl_with_history, . - ioctl_with_history

	.section .note.GNU-stack, "", @progbits
