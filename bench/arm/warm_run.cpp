// warm_run MODEL BACKEND: runs twice on one thread, and marks the second run for counter.cpp.
#include <unistd.h>

#include "ulna/model.h"

int main(int count, char** arguments) {
  if (count != 3) return 2;
  const auto model = ulna::Model::load(arguments[1], {.threads = 1, .backends = {arguments[2], "cpu"}});
  std::vector<ulna::Tensor> inputs;
  for (const auto& input : model.inputs()) inputs.push_back(ulna::Tensor::zeros(input.type));
  model(inputs);
  getppid();
  model(inputs);
  getppid();
}
