/* The weak branch and the gadget. The kernel's planted victim has the same instructions. */
	.text
	.globl dispatch, dispatch_end, gadget

/* The loop gives the indirect call the same branch history every time. */
	.balign 64
	.type dispatch, @function
dispatch:
	movl	$200, %ecx
1:	decl	%ecx
	.byte	0x75, 1b - . - 1 /* jnz 1b, which clang -O0 would assemble in its long form */
	movq	(%rdi), %rax
	call	*%rax
	ret
dispatch_end:
	.size dispatch, . - dispatch

	.balign 64
	.type gadget, @function
gadget:
	movzbl	(%rsi), %eax
	imull	$4160, %eax
	movzbl	(%rdx,%rax), %eax
	ret
	.size gadget, . - gadget

	.section .note.GNU-stack, "", @progbits
