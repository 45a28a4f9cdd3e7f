// target_encryption.py, in C++.

#include "cpu/pred/plugin.hh"

using namespace wp;
using namespace wp::pred;

class TargetEncryption : public PluginPolicy {
public:
    using PluginPolicy::PluginPolicy;

    bool train(const Query& query, Entry& entry) override { return allow(query, entry); }

    bool allow(const Query& query, Entry& entry) override {
        entry.target ^= keys_[query.domain.thread][query.domain.user];
        return true;
    }

    void address_space_changed(const Domain& now) override {
        if (std::exchange(address_spaces_[now.thread], now.address_space) == now.address_space)
            return;
        keys_[now.thread][1] = new_key();
        ++rekeyings_;
    }

    u64 storage_bits() const override { return 8 * sizeof keys_; }

private:
    u32 new_key() { return fixed_key_ ? 0x5bd1e995 : static_cast<u32>(random()); }

    bool fixed_key_ = option("fixed_key", 0);
    u32 keys_[2][2] = {{new_key(), new_key()}, {new_key(), new_key()}};
    u32 address_spaces_[2] = {};
    u64& rekeyings_ = core.counter("rekeyings");
};

WRONGPATH_POLICY(TargetEncryption);
