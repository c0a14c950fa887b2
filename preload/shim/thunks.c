// SPDX-License-Identifier: MIT
/* The parts of the shim that must leave the caller's frame alone, which C cannot promise. */
#include "preload/shim/names.h"
#include "preload/shim/shim.h"

#define TEXT(number) #number
#define NUMBER(macro) TEXT(macro)

/* clang-format off */
#if defined(__x86_64__)

#define THUNK "endbr64; movl $thunk_number, %r11d; jmp .Lto_front\n"
#define TO_FRONT "movq %r11, %xmm7; jmp *shim_target(%rip)\n"
#define DLSYM \
	"endbr64\n" \
	"movq (%rsp), %rdx\n" \
	"subq $24, %rsp; .cfi_adjust_cfa_offset 24\n" \
	"movq %rdi, (%rsp); movq %rsi, 8(%rsp)\n" \
	"call shim_dlsym\n" \
	"movq (%rsp), %rdi; movq 8(%rsp), %rsi\n" \
	"addq $24, %rsp; .cfi_adjust_cfa_offset -24\n" \
	"testq %rdx, %rdx; jz 1f\n" \
	"jmp *%rdx\n" \
	"1: ret\n"

#elif defined(__aarch64__)

/* "hint 34" is BTI's landing pad, in a form that every assembler takes. */
#define THUNK "hint 34; mov x16, thunk_number; b .Lto_front\n"
#define TO_FRONT \
	"fmov d7, x16; adrp x17, shim_target; ldr x17, [x17, :lo12:shim_target]; br x17\n"
#define DLSYM \
	"hint 34\n" \
	"stp x29, x30, [sp, -32]!; .cfi_adjust_cfa_offset 32; .cfi_rel_offset x30, 8\n" \
	"stp x0, x1, [sp, 16]\n" \
	"mov x2, x30\n" \
	"bl shim_dlsym\n" \
	"mov x16, x1\n" \
	"cbz x16, 1f\n" \
	"ldp x0, x1, [sp, 16]\n" \
	"1: ldp x29, x30, [sp], 32; .cfi_adjust_cfa_offset -32; .cfi_restore x30\n" \
	"cbz x16, 2f\n" \
	"br x16\n" \
	"2: ret\n"

#endif

__asm__(".pushsection .text\n"
	".macro thunk\n"
	THUNK
	".balign " NUMBER(THUNK_SIZE) "\n"
	".set thunk_number, thunk_number + 1\n"
	".endm\n"

	".set thunk_number, 0\n"
	".balign " NUMBER(THUNK_SIZE) "\n"
	".globl shim_thunks; .hidden shim_thunks\n"
	"shim_thunks: .cfi_startproc\n"
	".irp name," EXPORTED_NAMES "\n"
	".globl \\name; .type \\name, %function; .size \\name, " NUMBER(THUNK_SIZE) "\n"
	"\\name: thunk\n"
	".endr\n"
	".rept " NUMBER(THUNKS) " - thunk_number; thunk; .endr\n"
	".Lto_front: " TO_FRONT
	".cfi_endproc\n"

	/*
	 * The real dlsym() tells by its return address where RTLD_NEXT and RTLD_DEFAULT begin, so
	 * it is reached by a jump.
	 */
	".globl dlsym; .type dlsym, %function\n"
	"dlsym: .cfi_startproc\n"
	DLSYM
	".cfi_endproc; .size dlsym, . - dlsym\n"
	".popsection\n");
/* clang-format on */
