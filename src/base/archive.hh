#pragma once

#include <map>
#include <ranges>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "base/types.hh"

namespace wp {

// Saves or restores state as named fields, so that one function describes both directions and a
// later version can add or migrate a field by its name. A stored struct that holds a bool, however
// deep, ties it in `bools()`, so that a restore can refuse any byte but 0 or 1.
class Archive {
public:
    using Fields = std::map<std::string, std::string>;
    enum class Direction : u8 { Save, Restore };

    Archive(Fields& fields, Direction direction, std::string prefix = "")
        : fields_(&fields), direction_(direction), prefix_(std::move(prefix)) {}

    bool restoring() const { return direction_ == Direction::Restore; }
    Archive child(const std::string& name) const {
        return {*fields_, direction_, prefix_ + name + "."};
    }

    template <class T> void field(const std::string& name, T& value) const {
        static_assert(std::is_trivially_copyable_v<T>);
        bytes(name, &value, sizeof value);
        if (restoring()) require(has_valid_bools(value), name);
    }

    // The size follows from the parameters, so a restore insists on it.
    template <class T> void field(const std::string& name, std::vector<T>& values) const {
        static_assert(std::is_trivially_copyable_v<T>);
        bytes(name, values.data(), values.size() * sizeof(T));
        if (restoring()) require(has_valid_bools(values), name);
    }

    // A field that an older version did not store, or stored with fewer members at its end. What
    // is missing keeps its value.
    template <class T> void newer_field(const std::string& name, T& value) const {
        const auto found = fields_->find(prefix_ + name);
        if (restoring() && found == fields_->end()) return;
        if constexpr (std::is_trivially_copyable_v<T>)
            if (restoring()) {
                bytes(name, &value, std::min(sizeof value, found->second.size()));
                return require(has_valid_bools(value), name);
            }
        field(name, value);
    }

    // A field of any length.
    void field(const std::string& name, std::string& text) const {
        if (restoring())
            text = stored(name);
        else
            (*fields_)[prefix_ + name] = text;
    }

    void bytes(const std::string& name, void* data, std::size_t size) const {
        if (!restoring()) {
            (*fields_)[prefix_ + name].assign(static_cast<const char*>(data), size);
            return;
        }
        const std::string& source = stored(name);
        require(source.size() == size, name);
        source.copy(static_cast<char*>(data), size);
    }

    void require(bool sound, const std::string& name) const {
        if (!sound) throw std::invalid_argument("field " + prefix_ + name + " is not valid");
    }

private:
    template <class T> static bool has_valid_bools(const T& value) {
        if constexpr (std::is_same_v<T, bool>)
            return load_bytes<u8>(&value) <= 1;
        else if constexpr (requires { value.bools(); })
            return std::apply([](const auto&... each) { return (has_valid_bools(each) && ...); },
                              value.bools());
        else if constexpr (std::ranges::range<T>)
            for (const auto& each : value)
                if (!has_valid_bools(each)) return false;
        return true;
    }

    const std::string& stored(const std::string& name) const {
        const auto found = fields_->find(prefix_ + name);
        if (found == fields_->end())
            throw std::invalid_argument("field " + prefix_ + name + " is missing");
        return found->second;
    }

    Fields* fields_;
    Direction direction_;
    std::string prefix_;
};

} // namespace wp
