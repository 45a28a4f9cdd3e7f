// The secret-token branch prediction unit, after Zhang, Lesch, Koltermann and Evtyushkin, "STBPU: A
// Reasonably Secure Branch Prediction Unit" (2022).
//
// Each process, and the kernel, has a secret token. One half keys where its branches lie in every
// table, and the other encrypts their targets. A token is drawn afresh once its owner has had so
// many mispredictions or evictions that it might have learnt something about another's.
// docs/policies.md says where this departs from the paper.

#include <unordered_map>

#include "cpu/pred/plugin.hh"

using namespace wp;
using namespace wp::pred;

class Stbpu : public PluginPolicy {
public:
    using PluginPolicy::PluginPolicy;

    Subscriptions subscriptions() const override {
        constexpr u64 targets = indirect_targets | on({Structure::Rsb});
        return {.shape = on({Structure::Direction, Structure::Btb, Structure::Indirect}),
                .allow = targets,
                .train = targets};
    }

    void shape(const Query& query, Key& key) override {
        u64 mixed = (u64{key.tag} << 32 | key.index) ^ token_of(query.domain).remap * spreader;
        mixed = (mixed ^ mixed >> 29) * spreader;
        mixed = (mixed ^ mixed >> 32) * spreader;
        key.index = static_cast<u32>(mixed >> 32);
        if (query.structure != Structure::Direction) key.tag = static_cast<u32>(mixed >> 16);
    }

    bool train(const Query& query, Entry& entry) override { return allow(query, entry); }

    bool allow(const Query& query, Entry& entry) override {
        entry.target ^= token_of(query.domain).encrypt;
        return true;
    }

    void branch_resolved(const Query& query, const BranchOutcome& outcome) override {
        Token& token = token_of(query.domain);
        token.mispredictions += outcome.mispredicted();
        token.evictions += outcome.evicted_targets;
        if (token.mispredictions < most_mispredictions_ && token.evictions < most_evictions_)
            return;
        token = drawn();
        ++rekeyings_;
    }

    // A token and two counters for each thread, and as much for the kernel.
    u64 storage_bits() const override { return u64{3} * (64 + 2 * 17); }

private:
    struct Token {
        u32 remap;
        u32 encrypt;
        u64 mispredictions = 0;
        u64 evictions = 0;
    };

    static constexpr u64 spreader = 0x9e3779b97f4a7c15;

    Token drawn() {
        const u64 bits = one_token_ ? spreader : random();
        return {static_cast<u32>(bits), static_cast<u32>(bits >> 32)};
    }

    Token& token_of(const Domain& domain) {
        const u32 owner = domain.user ? domain.address_space : 0;
        if (!last_ || owner != last_owner_) {
            const auto [found, is_new] = tokens_.try_emplace(last_owner_ = owner);
            last_ = &found->second;
            if (is_new) *last_ = drawn();
        }
        return *last_;
    }

    // Recalled from the paper, for an attack that may get a twentieth of the way.
    const u64 most_mispredictions_ = option("mispredictions", 41'500);
    const u64 most_evictions_ = option("evictions", 26'500);
    const bool one_token_ = option("one_token", 0);
    std::unordered_map<u32, Token> tokens_;
    Token* last_ = nullptr;
    u32 last_owner_ = 0;
    u64& rekeyings_ = core.counter("rekeyings");
};

WRONGPATH_POLICY(Stbpu);
