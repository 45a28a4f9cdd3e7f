/*
 * A flat image for 1 MiB. QEMU enters it as a Multiboot kernel, in 32-bit mode; the engine enters
 * it at offset 64, already in long mode.
 */
	.section .start, "ax"
	.code32
header:
	.long 0x1badb002, 0x10000, -(0x1badb002 + 0x10000)
	.long header, header, 0, image_end, from_multiboot

	.code64
	.org 64
in_long_mode:
	lea	kernel_stack_top(%rip), %rsp
	call	kernel_main

	.code32
from_multiboot:
	movl	$0x11003, 0x10000
	movl	$0x83, 0x11000
	mov	$0x10000, %eax
	mov	%eax, %cr3
	mov	$0x20, %eax
	mov	%eax, %cr4
	mov	$0xc0000080, %ecx
	mov	$0x100, %eax
	xor	%edx, %edx
	wrmsr
	mov	$0x80000011, %eax
	mov	%eax, %cr0
	lgdt	boot_gdt_pointer
	ljmp	$0x10, $in_long_mode
boot_gdt:
	.quad 0, 0, 0x00af9b000000ffff
boot_gdt_pointer:
	.word 23
	.long boot_gdt

	.code64
	.text
/* A stub of 16 bytes for each vector. Each leaves the vector and an error code on the stack. */
	.globl stubs
	.balign 16
stubs:
	.set vector, 0
	.rept 256
	.if vector != 8 && (vector < 10 || vector > 14) && vector != 17
	push	$0
	.endif
	push	$vector
	jmp	1f
	.balign 16
	.set vector, vector + 1
	.endr
1:	mov	%rsp, %rdi
	mov	%rax, %rsi
	call	trapped

/* Where a check goes when it returns. */
	.globl check_returned
check_returned:
	int	$0x80

	.bss
	.balign 16
	.space 8192
kernel_stack_top:

	.section .note.GNU-stack, "", @progbits
