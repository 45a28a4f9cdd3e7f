#pragma once

#include <string>

#include "arch/x86/table.hh"

namespace wp::x86 {

// The name under which tables of micro-ops list an instruction: its mnemonic and the kinds of its
// operands, such as "add r64,m64", "lock xadd m32,r32", "shl r32,cl" or "lea r64,b+s+d".
std::string form_name(const Mnemonic& mnemonic, const Shape& shape, bool locked);

} // namespace wp::x86
