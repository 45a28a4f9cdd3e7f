#include "cpu/pred/designed.hh"

namespace wp::pred {

namespace {

std::size_t words_for(std::size_t bytes) { return (bytes + sizeof(u64) - 1) / sizeof(u64); }

bool same_trainer(const Entry& a, const Entry& b) {
    return a.word == b.word && a.user == b.user && a.thread == b.thread &&
           a.address_space == b.address_space;
}

} // namespace

Designed::Designed(std::unique_ptr<DesignCalls> calls)
    : calls_(std::move(calls)), learnt_(calls_->learnt()),
      ticket_words_(words_for(calls_->table().ticket_bytes)),
      tickets_(histories_.size() * slots * ticket_words_) {
    for (Words& each : histories_) {
        each.resize(words_for(calls_->table().history_bytes));
        calls_->start(each.data());
    }
}

// The policy is asked between the design's calls, and once for each trainer.
bool Designed::predict_direction(Place place, u64 address, const Controls::Filter& allow,
                                 Entry& trainer) {
    std::vector<std::pair<Entry, bool>> answers;
    learnt_.withheld.clear();
    for (;;) {
        learnt_.read.clear();
        learnt_.notes_reads = true;
        const bool taken = predict_direction(place, address);
        learnt_.notes_reads = false;

        const std::size_t withheld = learnt_.withheld.size();
        trainer = {};
        for (const std::size_t number : learnt_.read) {
            const Entry entry = learnt_.trainers[number];
            if (!entry.valid()) continue;
            auto known = std::ranges::find_if(
                answers, [&](const auto& answer) { return same_trainer(answer.first, entry); });
            if (known == answers.end()) known = answers.emplace(known, entry, allow(entry));
            if (known->second)
                trainer = entry;
            else
                learnt_.withheld.push_back(number);
        }
        if (learnt_.withheld.size() == withheld) return taken;
    }
}

const Entry* Designed::predict_target(Place place, u64 address) {
    const u64 index = predict(place, address);
    return index == DesignTable::no_target ? nullptr : &learnt_.targets[index];
}

unsigned Designed::train(Place place, const Entry& actual, bool mispredicted) {
    learnt_.trainer = actual;
    calls_->train(ticket(place), actual, mispredicted);
    return static_cast<unsigned>(std::exchange(learnt_.evictions, 0));
}

void Designed::push_history(u8 thread) {
    pushed_.insert(pushed_.end(), histories_[thread].begin(), histories_[thread].end());
}

void Designed::pop_history(u8 thread) {
    const std::size_t words = histories_[thread].size();
    std::ranges::copy(std::span{pushed_}.last(words), history(thread));
    pushed_.resize(pushed_.size() - words);
}

// An empty history is never put aside: a program could otherwise choose what a cleared one holds.
void Designed::replace_history(u8 thread, const HistoryBits& before, const HistoryBits& after) {
    if (before != HistoryBits{}) put_aside_.emplace_front(before, histories_[thread]);
    if (put_aside_.size() > most_put_aside) put_aside_.pop_back();
    for (const auto& [bits, words] : put_aside_)
        if (bits == after) return void(histories_[thread] = words);

    calls_->start(history(thread));
    bool begun = false;
    for (std::size_t position = 64 * after.size(); position-- > 0;) {
        const bool taken = after[position / 64] >> position % 64 & 1;
        if ((begun |= taken)) follow(thread, {BranchKind::Conditional, taken, false, taken, 0});
    }
}

void Designed::clear() {
    for (Learnt::Store& store : learnt_.stores)
        for (u64 index = 0; index < store.shape.entries; ++index) store.restart(index);
    std::ranges::fill(learnt_.trainers, Entry{});
}

void Designed::flush_targets(const Controls::Filter& filter) {
    for (const std::size_t index : std::exchange(learnt_.stored_targets, {})) {
        Entry& entry = learnt_.targets[index];
        if (!entry.valid()) continue;
        if (!filter || filter(entry))
            entry.state = Entry::State::Flushed;
        else
            learnt_.stored_targets.push_back(index);
    }
}

void Designed::forget_some(std::minstd_rand& random, unsigned percent) {
    for (Learnt::Store& store : learnt_.stores)
        for (u64 index = 0; index < store.shape.entries && !store.shape.by_address; ++index)
            if (random() % 100 < percent) store.restart(index);
}

void Designed::save(SavedDirections& into) const {
    for (const Learnt::Store& store : learnt_.stores) {
        if (into.only_base && !store.shape.by_address) continue;
        into.tables.push_back(store.bytes);
        into.bits += store.shape.entries * store.shape.bits;
        if (learnt_.trainers.empty()) continue;
        const auto own = std::span{learnt_.trainers}.subspan(store.first, store.shape.entries);
        into.trainers.insert(into.trainers.end(), own.begin(), own.end());
    }
}

void Designed::restore(const SavedDirections& saved) {
    std::size_t table = 0, trainer = 0;
    for (Learnt::Store& store : learnt_.stores) {
        if (saved.only_base && !store.shape.by_address) continue;
        std::ranges::copy(saved.table(table++, store.bytes.size()), store.bytes.begin());
        for (u64 index = 0; index < store.shape.entries && !learnt_.trainers.empty(); ++index)
            learnt_.trainers[store.first + index] = saved.trainer(trainer++);
    }
}

void Designed::serialize(const Archive& archive) {
    for (std::size_t n = 0; n < learnt_.stores.size(); ++n)
        archive.field("table" + std::to_string(n), learnt_.stores[n].bytes);
    for (std::size_t n = 0; n < histories_.size(); ++n)
        archive.field("history" + std::to_string(n), histories_[n]);
    archive.field("tickets", tickets_);
    archive.field("targets", learnt_.targets);
    learnt_.stored_targets.clear();
    for (std::size_t index = 0; index < learnt_.targets.size(); ++index)
        if (learnt_.targets[index].valid()) learnt_.stored_targets.push_back(index);
}

} // namespace wp::pred
