#include "backends/cpu/window_rows.h"

namespace ulna::cpu {

Kernel piece_kernel(const Request& request, std::string name, const PreparePieces& prepare) {
  request.line_kernel = [prepare](Inputs in, const Tensor& out, int64_t /*most_lines*/) {
    const PieceLaunch pieces = prepare(in, out, 1);
    const auto run = [pieces](const Call& call, int64_t first, int64_t last) {
      pieces.rows.run_rows(call, first, last, [&](const WindowRows::Piece& piece, int) { pieces.run(call, piece, 0); });
    };
    return LineLaunch{run, 0, pieces.worker_scratch, pieces.products};
  };
  return {std::move(name), [prepare](Inputs in, Outputs out, int threads) {
            const PieceLaunch pieces = prepare(in, out[0], threads);
            const auto run = [pieces](const Call& call) {
              pieces.rows.run(call,
                              [&](const WindowRows::Piece& piece, int worker) { pieces.run(call, piece, worker); });
            };
            return Launch{run, 0, pieces.worker_scratch, pieces.products};
          }};
}

}  // namespace ulna::cpu
