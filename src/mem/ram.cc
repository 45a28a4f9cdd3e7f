#include "mem/ram.hh"

#include <algorithm>

namespace wp {

std::vector<PhysAddr> Ram::recent_pages(u64 most) const {
    std::vector<PhysAddr> pages;
    for (u64 frame = 0; frame < frames(); ++frame)
        if (last_used_[frame]) pages.emplace_back(frame * page_size);
    std::ranges::stable_sort(pages, {},
                             [&](PhysAddr page) { return last_used_[page.value() / page_size]; });
    return {pages.end() - static_cast<i64>(std::min(most, pages.size())), pages.end()};
}

void Ram::redirect(PhysAddr page, PhysAddr device) {
    redirections_[device.frame() % redirections_.size()] = {page, device};
    may_be_redirected_.set(page.frame() % may_be_redirected_.size());
}

PhysAddr Ram::look_up(PhysAddr address) const {
    for (const auto& [page, device] : redirections_)
        if (device.value() != 0 && address.value() - page.value() < page_size)
            return device + address.offset();
    return address;
}

void Ram::serialize_redirections(const Archive& archive) {
    auto all = redirections_;
    archive.newer_field("redirections", all);
    for (const auto& [page, device] : all) {
        archive.require(page.offset() == 0 && device.offset() == 0, "redirections");
        if (device.value() != 0) redirect(page, device);
    }
}

// Only pages that hold something are stored: their frame numbers, then their contents.
void Ram::serialize(const Archive& archive) {
    std::string numbers;
    std::string contents;
    if (!archive.restoring()) {
        static const u8 blank[page_size] = {};
        for (u64 frame = 0; frame < frames(); ++frame) {
            const u8* page = at(PhysAddr{frame * page_size});
            if (!holds(PhysAddr{frame * page_size}) || std::memcmp(page, blank, page_size) == 0)
                continue;
            numbers.append(reinterpret_cast<const char*>(&frame), sizeof frame);
            contents.append(reinterpret_cast<const char*>(page), page_size);
        }
    }
    archive.field("frames", numbers);
    archive.field("contents", contents);
    if (!archive.restoring()) return;

    const std::size_t count = numbers.size() / sizeof(u64);
    archive.require(contents.size() == count * page_size, "contents");
    pages_.clear();
    for (std::size_t n = 0; n < count; ++n) {
        const auto frame = load_bytes<u64>(&numbers[n * sizeof(u64)]);
        archive.require(frame < frames() && holds(PhysAddr{frame * page_size}), "frames");
        std::memcpy(at(PhysAddr{frame * page_size}), &contents[n * page_size], page_size);
    }
}

} // namespace wp
