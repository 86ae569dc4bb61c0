// The best rates that this machine reaches, measured briefly, to hold a step of a profile against.
#pragma once

#include <map>
#include <string>

#include "ulna/model.h"

namespace ulna::cli {

// What holds a step back.
struct Limit {
  std::string name;    // "float", "int8" or "memory". Empty if the step did not run on the CPU, or did no work.
  double rate = 0;     // Operations or bytes a second.
  double seconds = 0;  // What the step's work would take at that rate.
};

class Limits {
 public:
  Limits(int threads, Precision precision) : threads_(threads), precision_(precision) {}

  // Arithmetic or memory, whichever needs longer. Each rate is measured when it is first needed.
  Limit of(const Timing& step);

 private:
  int threads_;
  Precision precision_;
  std::map<DType, double> product_rates_;
  std::map<size_t, double> copy_rates_;  // By the bytes read and written.
};

}  // namespace ulna::cli
