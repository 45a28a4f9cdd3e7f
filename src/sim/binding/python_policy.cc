// Carries a policy's hooks to Python. wrongpath/policies/base.py is the other side.

#include "base/host.hh"
#include "sim/binding/binding.hh"
#include "sim/policy_hooks.hh"

namespace wp {

namespace {

using namespace pred;

constexpr const char* kind_names[] = {"none",          "conditional",   "jump",  "call",
                                      "indirect_jump", "indirect_call", "return"};

// What Python holds of a core. It may outlive the core, and then refuses to work.
struct Handle {
    struct Link {
        Controls* controls;
        u8 thread = 0; // whose hook is running
    };

    Controls& core() const {
        if (!link->controls) throw std::runtime_error("this policy's simulation has ended");
        return *link->controls;
    }
    u8 thread(std::optional<u8> chosen) const { return chosen.value_or(link->thread); }

    std::shared_ptr<Link> link;
};

// An argument of a hook, as a Python object that is used again unless the policy has kept it.
template <class T> class Argument {
public:
    const nb::object& of(const T& value) {
        if (!object_ || Py_REFCNT(object_.ptr()) > 1)
            object_ = nb::cast(value, nb::rv_policy::copy);
        else
            *nb::inst_ptr<T>(object_) = value;
        return object_;
    }
    const T& value() const { return *nb::inst_ptr<T>(object_); }

private:
    nb::object object_;
};

class PythonPolicy final : public Policy {
public:
    // `make` takes a handle. It returns the hooks by name, their subscriptions, and a function that
    // raises the error for a hook's exception, dropped change or wrong answer.
    PythonPolicy(CorePredictor& controls, const nb::callable& make)
        : Policy(controls, Params{{}}), check_(controls),
          link_(std::make_shared<Handle::Link>(Handle::Link{&controls})) {
        try {
            const nb::object made = make(Handle{link_});
            auto masks = nb::cast<std::vector<u64>>(made[1]);
            masks.resize(4);
            blame_ = made[2];
            for (Hook* hook :
                 {&shape_, &allow_, &train_, &underflow_, &spec_ctrl_, &pred_cmd_, &privilege_,
                  &address_space_, &entered_, &exited_, &resolved_, &load_, &store_})
                if (nb::cast<nb::dict>(made[0]).contains(hook->name.text))
                    hook->call = made[0][hook->name.text];
            wanted_ = {masks[0],
                       masks[1],
                       masks[2],
                       masks[3],
                       load_.call.is_valid(),
                       store_.call.is_valid()};
        } catch (...) {
            link_->controls = nullptr;
            throw;
        }
    }
    ~PythonPolicy() override { link_->controls = nullptr; }

    Subscriptions subscriptions() const override { return wanted_; }

    void shape(const Query& query, Key& key) override {
        run(shape_, query.domain, query_.of(query), key_.of(key));
        refuse(shape_, check_.shaped(query, key, key_.value()));
        key = key_.value();
    }
    bool allow(const Query& query, Entry& entry) override {
        const bool answer = run(allow_, query.domain, query_.of(query), entry_.of(entry));
        refuse(allow_, check_.allowed(query, entry, entry_.value()));
        entry = entry_.value();
        return answer;
    }
    bool train(const Query& query, Entry& entry) override {
        if (!run(train_, query.domain, query_.of(query), entry_.of(entry))) return false;
        refuse(train_, check_.trained(query, entry, entry_.value()));
        entry = entry_.value();
        return true;
    }
    bool rsb_underflow(const Query& query) override {
        return !underflow_.call || run(underflow_, query.domain, query_.of(query));
    }
    void branch_resolved(const Query& query, const BranchOutcome& outcome) override {
        run(resolved_, query.domain, query_.of(query), outcome_.of(outcome));
    }
    void speculative_load(MemoryAccess& access) override { judge(load_, access); }
    void speculative_store(MemoryAccess& access) override { judge(store_, access); }
    void spec_ctrl_written(const Domain& now) override { announce(spec_ctrl_, now); }
    void pred_cmd_written(const Domain& now, u64 value) override {
        announce(pred_cmd_, now, value);
    }
    void privilege_changed(const Domain& now) override { announce(privilege_, now); }
    void address_space_changed(const Domain& now) override { announce(address_space_, now); }
    void vm_entered(const Domain& now) override { announce(entered_, now); }
    void vm_exited(const Domain& now) override { announce(exited_, now); }

private:
    struct Hook {
        HookCall::Name name;
        bool may_return_none;
        bool may_return_bool;
        nb::object call{};
    };

    template <class... Arguments>
    bool run(const Hook& hook, const Domain& now, const Arguments&... arguments) {
        const host::PlainSseScope plain_arithmetic;
        link_->thread = now.thread;
        nb::object answer;
        try {
            const HookCall shown{hook.name};
            answer = hook.call(arguments...);
        } catch (const nb::python_error& error) {
            blame_(hook.name.text, error.value(), nb::none());
            throw;
        }
        if (!(answer.is_none() ? hook.may_return_none
                               : hook.may_return_bool && PyBool_Check(answer.ptr())))
            blame_(hook.name.text, nb::none(), answer);
        return answer.ptr() != Py_False;
    }

    void refuse(const Hook& hook, const char* problem) {
        if (problem) blame_(hook.name.text, problem, nb::none());
    }

    void judge(const Hook& hook, MemoryAccess& access) {
        run(hook, access.domain, access_.of(access));
        refuse(hook, ChangeCheck::judged(access, access_.value(), &hook == &store_));
        access = access_.value();
    }

    template <class... More> void announce(const Hook& hook, const Domain& now, More... more) {
        if (hook.call) run(hook, now, domain_.of(now), more...);
    }

    ChangeCheck check_;
    std::shared_ptr<Handle::Link> link_;
    Subscriptions wanted_;
    nb::object blame_;
    Hook shape_{"shape", true, false};
    Hook allow_{"allow", false, true};
    Hook train_{"train", true, true};
    Hook underflow_{"rsb_underflow", false, true};
    Hook spec_ctrl_{"spec_ctrl_written", true, false};
    Hook pred_cmd_{"pred_cmd_written", true, false};
    Hook privilege_{"privilege_changed", true, false};
    Hook address_space_{"address_space_changed", true, false};
    Hook entered_{"vm_entered", true, false};
    Hook exited_{"vm_exited", true, false};
    Hook resolved_{"branch_resolved", true, false};
    Hook load_{"speculative_load", true, false};
    Hook store_{"speculative_store", true, false};
    Argument<BranchOutcome> outcome_;
    Argument<MemoryAccess> access_;
    Argument<Query> query_;
    Argument<Key> key_;
    Argument<Entry> entry_;
    Argument<Domain> domain_;
};

u64 number(const char* name, nb::handle value, unsigned bits) {
    u64 result = 0;
    if (PyBool_Check(value.ptr())) return value.ptr() == Py_True;
    if (nb::try_cast(value, result, false) && result <= low_bits(bits)) return result;
    throw std::invalid_argument(std::string{name} + " must be a whole number from 0 to 2**" +
                                std::to_string(bits) + " - 1, not " + nb::repr(value).c_str());
}

template <class Owner, class Field>
void def_number(nb::class_<Owner>& type, const char* name, Field Owner::*field) {
    type.def_prop_rw(
        name, [field](const Owner& self) { return self.*field; },
        [name, field](Owner& self, nb::handle value) {
            self.*field = static_cast<Field>(number(name, value, 8 * sizeof(Field)));
        },
        nb::for_setter(nb::arg().none()));
}

template <class Owner, class Get> void def_domain(nb::class_<Owner>& type, Get domain) {
    type.def_prop_ro("user", [domain](const Owner& self) { return domain(self).user; })
        .def_prop_ro("thread", [domain](const Owner& self) { return domain(self).thread; })
        .def_prop_ro("address_space",
                     [domain](const Owner& self) { return domain(self).address_space; })
        .def_prop_ro("machine", [domain](const Owner& self) { return domain(self).machine(); })
        .def_prop_ro("spec_ctrl", [domain](const Owner& self) { return domain(self).spec_ctrl; });
}

void bind_arguments(nb::module_& module) {
    nb::class_<Domain> domain(module, "Domain");
    def_domain(domain, [](const Domain& self) { return self; });

    nb::class_<Query> query(module, "Query");
    def_domain(query, [](const Query& self) { return self.domain; });
    query.def_ro("pc", &Query::pc)
        .def_prop_ro(
            "structure",
            [](const Query& self) { return structure_names[static_cast<u8>(self.structure)]; })
        .def_prop_ro("kind",
                     [](const Query& self) { return kind_names[static_cast<u8>(self.kind)]; });

    nb::class_<Key> key(module, "Key");
    def_number(key, "index", &Key::index);
    def_number(key, "tag", &Key::tag);

    nb::class_<Entry> entry(module, "Entry");
    def_number(entry, "target", &Entry::target);
    def_number(entry, "word", &Entry::word);
    entry.def_ro("thread", &Entry::thread)
        .def_ro("address_space", &Entry::address_space)
        .def_prop_ro("user", [](const Entry& self) { return self.user != 0; })
        .def_prop_ro("machine", &Entry::machine)
        .def_prop_ro("pc", &Entry::trainer);

    nb::class_<BranchOutcome>(module, "BranchOutcome")
        .def_prop_ro("predicted",
                     [](const BranchOutcome& self) {
                         return self.predicted ? std::optional{self.predicted} : std::nullopt;
                     })
        .def_ro("actual", &BranchOutcome::actual)
        .def_prop_ro("mispredicted", &BranchOutcome::mispredicted)
        .def_ro("evicted_targets", &BranchOutcome::evicted_targets)
        .def_ro("evicted_directions", &BranchOutcome::evicted_directions);

    nb::class_<MemoryAccess> access(module, "MemoryAccess");
    def_domain(access, [](const MemoryAccess& self) { return self.domain; });
    def_number(access, "issue_after", &MemoryAccess::issue_after);
    def_number(access, "forward_after", &MemoryAccess::forward_after);
    def_number(access, "taint_until", &MemoryAccess::taint_until);
    access.def_ro("pc", &MemoryAccess::pc)
        .def_ro("address", &MemoryAccess::address)
        .def_ro("shadows", &MemoryAccess::shadows)
        .def_ro("hits", &MemoryAccess::hits)
        .def_rw("quiet", &MemoryAccess::quiet);

    nb::class_<SavedDirections>(module, "SavedDirections").def_ro("bits", &SavedDirections::bits);
}

void flush(const Handle& self, u8 structure, bool direct, std::optional<u8> thread,
           const std::optional<nb::callable>& where) {
    Controls::Filter filter;
    if (where)
        filter = [&where](const Entry& entry) {
            const nb::object copy = nb::cast(entry, nb::rv_policy::copy);
            const auto picked = static_cast<bool>(nb::bool_((*where)(copy)));
            const Entry& after = *nb::inst_ptr<Entry>(copy);
            if (after.word != entry.word || after.target != entry.target)
                throw std::invalid_argument("where() only picks entries, and cannot change them");
            return picked;
        };
    using Scope = Controls::Scope;
    self.core().flush(Structure{structure}, direct ? Scope::AllBranches : Scope::IndirectBranches,
                      self.thread(thread), filter);
}

void bind_handle(nb::module_& module) {
    const auto optional = nb::arg().none();
    nb::class_<Handle>(module, "Controls")
        .def("threads",
             [](const Handle& self) {
                 return std::vector(self.core().threads().begin(), self.core().threads().end());
             })
        .def("flush", flush, nb::arg(), nb::arg(), optional, optional)
        .def(
            "history",
            [](const Handle& self, std::optional<u8> thread) {
                return self.core().history(self.thread(thread));
            },
            optional)
        .def(
            "set_history",
            [](const Handle& self, const HistoryBits& bits, std::optional<u8> thread) {
                self.core().history(self.thread(thread)) = bits;
            },
            nb::arg(), optional)
        .def("save_directions",
             [](const Handle& self, bool only_base) {
                 return self.core().save_directions(only_base);
             })
        .def("restore_directions",
             [](const Handle& self, const SavedDirections& saved) {
                 self.core().restore_directions(saved);
             })
        .def(
            "charge",
            [](const Handle& self, nb::handle cycles) {
                self.core().charge(number("a charge", cycles, 64));
            },
            optional)
        .def(
            "count",
            [](const Handle& self, const std::string& name, nb::handle amount) {
                self.core().counter(name) += number("a count", amount, 48);
            },
            nb::arg(), optional);
}

} // namespace

void bind_python_policies(nb::module_& module, nb::class_<CorePredictor>& predictor) {
    module.attr("STRUCTURES") = nb::tuple(
        nb::cast(std::vector<std::string>(std::begin(structure_names), std::end(structure_names))));
    module.attr("BRANCH_KINDS") =
        nb::tuple(nb::cast(std::vector<std::string>(std::begin(kind_names), std::end(kind_names))));
    bind_arguments(module);
    bind_handle(module);
    predictor.def("add_policy", [](CorePredictor& self, const nb::callable& make, bool replaces) {
        self.add_policy(std::make_unique<PythonPolicy>(self, make), replaces);
    });
}

} // namespace wp
