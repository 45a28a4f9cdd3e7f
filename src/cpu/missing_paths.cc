#include "cpu/missing_paths.hh"

namespace wp {

namespace {

constexpr std::size_t most_paths = 256, longest_path = 4096;
// open, stat, lstat, access, execve, chdir and readlink.
constexpr u64 path_comes_first[] = {2, 4, 6, 21, 59, 80, 89};
// openat, newfstatat, readlinkat, faccessat, execveat, statx, openat2 and faccessat2.
constexpr u64 folder_comes_first[] = {257, 262, 267, 269, 322, 332, 437, 439};
constexpr i32 working_folder = -100;

} // namespace

void MissingPaths::note(const x86::Cpu& cpu, u64 number) {
    const bool has_folder = std::ranges::count(folder_comes_first, number) != 0;
    if (!has_folder && std::ranges::count(path_comes_first, number) == 0) return;
    std::string path;
    PhysAddr byte;
    for (VirtAddr at = cpu.regs[has_folder ? x86::Rsi : x86::Rdi];; ++at, byte = byte + 1) {
        if (path.empty() || at % page_size == 0) {
            const x86::PageWalk walk = x86::walk_page_tables(ram_, cpu.system, at);
            if (!walk.mapped() || !walk.user || !ram_.holds(walk.address)) return;
            byte = walk.address;
        }
        if (*ram_.at(byte) == 0 || path.size() == longest_path) break;
        path += static_cast<char>(*ram_.at(byte));
    }
    const bool elsewhere = has_folder && static_cast<i32>(cpu.regs[x86::Rdi]) != working_folder;
    if (path.empty() || (elsewhere && path[0] != '/')) return;
    paths.push_back(std::move(path));
    if (paths.size() > most_paths) paths.pop_front();
}

} // namespace wp
