#pragma once

// The writers of host code. That code works on the same fields as the C++ that it stands for, so a
// class whose work it does names its writer as a friend.
namespace wp::jit {

class Semantics;
class HandlerWriter;
class Residence;
class RoutineWriter;
class WindowCode;
class FetchCode;
class BranchCode;
class AccessCode;
class ProbeCode;
class TimingCode;
class Runner;

} // namespace wp::jit
