#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/types.hh"

namespace wp {

struct StatEntry {
    std::string name;
    std::string description;
    std::vector<const u64*> terms;

    u64 value() const {
        u64 sum = 0;
        for (const u64* term : terms) sum += *term;
        return sum;
    }
};

// Counters only ever grow; a measured region is the difference of two readings.
using StatRegistry = std::vector<StatEntry>;

// A dotted prefix under which counters register.
class StatGroup {
public:
    StatGroup(StatRegistry& registry, std::string path)
        : registry_(&registry), path_(std::move(path)) {}

    StatGroup child(const std::string& name) const { return {*registry_, path_ + "." + name}; }
    void add(const std::string& name, const std::string& description, u64& value) const {
        add_sum(name, description, {&value});
    }
    // A statistic that costs nothing to keep, since its parts are counted anyway.
    void add_sum(const std::string& name, const std::string& description,
                 std::vector<const u64*> terms) const {
        registry_->push_back({path_ + "." + name, description, std::move(terms)});
    }

    // The sum of the statistics whose names begin so, in this group or the nearest around it that
    // has any.
    StatEntry sum_of(const std::string& start) const {
        StatEntry sum;
        for (std::size_t end = path_.size(); sum.terms.empty() && end != std::string::npos;
             end = path_.rfind('.', end - 1))
            for (const StatEntry& entry : *registry_)
                if (entry.name.starts_with(path_.substr(0, end) + "." + start))
                    sum.terms.insert(sum.terms.end(), entry.terms.begin(), entry.terms.end());
        return sum;
    }

private:
    StatRegistry* registry_;
    std::string path_;
};

class Counter {
public:
    Counter(const StatGroup& group, const std::string& name, const std::string& description) {
        group.add(name, description, value_);
    }
    Counter(const Counter&) = delete;
    Counter& operator=(const Counter&) = delete;

    void operator++() { ++value_; }
    void operator+=(u64 amount) { value_ += amount; }
    const u64& value() const { return value_; }

private:
    u64 value_ = 0;
};

// One counter for each value of an enumeration, named `name::label`.
template <class Enum> class CounterVector {
    static constexpr auto size = static_cast<std::size_t>(Enum::Count);

public:
    CounterVector(const StatGroup& group, const std::string& name, const std::string& description,
                  std::span<const char* const, size> labels) {
        for (std::size_t n = 0; n < size; ++n)
            group.add(name + "::" + labels[n], description, values_[n]);
    }
    CounterVector(const CounterVector&) = delete;
    CounterVector& operator=(const CounterVector&) = delete;

    u64& operator[](Enum which) { return values_[static_cast<std::size_t>(which)]; }
    std::vector<const u64*> terms() const {
        std::vector<const u64*> all;
        all.reserve(size);
        for (const u64& value : values_) all.push_back(&value);
        return all;
    }

private:
    u64 values_[size] = {};
};

} // namespace wp
