#include "api/load.h"

namespace ulna {
namespace {

// An idle session must not keep its model alive, since the model keeps it.
std::shared_ptr<const Model::Loaded> unowned(const Model::Loaded& model) { return {std::shared_ptr<void>(), &model}; }

class Locked {
 public:
  explicit Locked(Model::Loaded& model) : model_(model) {
    if (model.lock.lock()) return;
    // The process has forked while another thread was here. What that was changing can't even be freed.
    new (&model.idle_sessions) std::vector<Session>();
    if (model.stateful_session) model.interrupted_session = model.stateful_session.release();
  }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() { model_.lock.unlock(); }

  Session& stateful_session() const {
    if (!model_.stateful_session)
      model_.stateful_session = std::make_unique<Session>(
          model_.interrupted_session ? model_.interrupted_session->clone() : Session(unowned(model_)));
    return *model_.stateful_session;
  }

 private:
  Model::Loaded& model_;
};

Session borrow_session(Model::Loaded& model) {
  const Locked locked(model);
  if (model.idle_sessions.empty()) return Session(unowned(model));
  Session session = std::move(model.idle_sessions.back());
  model.idle_sessions.pop_back();
  return session;
}

template <class Work>
auto with_session(Model::Loaded& model, const Work& work) {
  if (!model.graph.initial_state().empty()) return work(Locked(model).stateful_session());
  Session session = borrow_session(model);
  auto result = work(session);
  const Locked locked(model);
  model.idle_sessions.push_back(std::move(session));
  return result;
}

}  // namespace

const std::vector<TensorInfo>& Model::inputs() const { return loaded_->inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return loaded_->outputs; }
const std::map<std::string, std::string>& Model::metadata() const { return loaded_->metadata; }
const std::vector<std::string>& Model::labels() const { return loaded_->labels; }
int Model::threads() const { return loaded_->threads; }
const std::vector<Placement>& Model::placement() const { return loaded_->placement; }
const std::map<std::string, Precision>& Model::granted_precision() const { return loaded_->granted_precision; }
const std::map<std::string, int>& Model::rewrites() const { return loaded_->rewrites; }

NamedTensors Model::run(const NamedTensors& inputs, const ShouldCancel& should_cancel) const {
  return with_session(*loaded_, [&](Session& session) { return session.run(inputs, should_cancel); });
}

std::vector<Tensor> Model::operator()(std::span<const Tensor> inputs, const ShouldCancel& should_cancel) const {
  return with_session(*loaded_, [&](Session& session) { return session(inputs, should_cancel); });
}

void Model::reset() const {
  if (!loaded_->graph.initial_state().empty()) Locked(*loaded_).stateful_session().reset();
}

Session Model::session() const { return Session(loaded_); }

}  // namespace ulna
