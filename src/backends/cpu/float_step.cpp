#include "backends/cpu/float_step.h"

#include "backends/cpu/codec.h"
#include "backends/cpu/work.h"

namespace ulna::cpu {

std::optional<Step> float_step(const Request& request, std::string name, decltype(Kernel::prepare) prepare,
                               const std::function<bool(Inputs)>& reads_stored) {
  const Type& x = request.node.inputs[0]->type;
  const Codec reader(request.isa, x);
  const Type& y = request.node.output()->type;
  const Codec writer(request.isa, is_float(y.real_dtype()) ? y.encoding() : Encoding{DType::f32});
  if (!is_float(x.real_dtype()) || !reader.can_decode() || !writer.can_encode()) return std::nullopt;
  if (reader.is_plain() && writer.is_plain()) return request.step(std::move(name), std::move(prepare));

  return request.step(name + " via f32", [=](Inputs in, Outputs out, int threads) {
    std::vector<Tensor> real_in(in.begin(), in.end());
    std::vector<Tensor> real_out(out.begin(), out.end());
    const bool decodes = !reader.is_plain() && !(reads_stored && reads_stored(in));
    if (decodes) real_in[0] = Tensor::placeholder({DType::f32, in[0].shape()});
    if (!writer.is_plain()) real_out[0] = Tensor::placeholder({DType::f32, out[0].shape()});
    Launch launch = prepare(real_in, real_out, threads);

    ScratchLayout scratch;
    scratch.add(static_cast<int64_t>(launch.shared_scratch));
    const size_t in_at = scratch.add(decodes ? in[0].count() * 4 : 0);
    const size_t out_at = scratch.add(writer.is_plain() ? 0 : out[0].count() * 4);
    const Split reading = Split::by_cost(decodes ? in[0].count() : 0, 0.2, threads, 64);
    const Split writing = Split::by_cost(writer.is_plain() ? 0 : out[0].count(), 0.5, threads, 64);
    launch.shared_scratch = scratch.size();
    launch.run = [=, inner = std::move(launch.run)](const Call& call) mutable {
      for (size_t i = 0; i < real_in.size(); ++i) real_in[i].rebind(call.in[i].bytes());
      for (size_t i = 0; i < real_out.size(); ++i) real_out[i].rebind(call.out[i].bytes());
      if (decodes) real_in[0].rebind(call.shared_scratch + in_at);
      if (!writer.is_plain()) real_out[0].rebind(call.shared_scratch + out_at);
      const Call real = {
          real_in, real_out, call.workers, call.shared_scratch, call.first_worker_scratch, call.worker_scratch_stride};
      reading.run(call, [&](int64_t first, int64_t last, int) {
        reader.decode(call.in[0].bytes(), first, last - first, at<float>(call.shared_scratch, in_at) + first);
      });
      inner(real);
      writing.run(call, [&](int64_t first, int64_t last, int) {
        writer.encode(real.output<float>() + first, call.out[0].bytes(), first, last - first);
      });
    };
    return launch;
  });
}

}  // namespace ulna::cpu
