#include <tensorpipe/core/backends.h>

#include <stdexcept>

#include <tensorpipe/channel/basic/factory.h>
#include <tensorpipe/channel/shared/factory.h>
#include <tensorpipe/common/log.h>
#include <tensorpipe/config.h>

#if TENSORPIPE_HAS_IBV_TRANSPORT
#include <tensorpipe/channel/rdma/factory.h>
#endif

namespace tensorpipe::core {

namespace {

template <class BackendContext>
void insert(std::vector<Registered<BackendContext>>& list, const char* what, int64_t priority,
            std::string name, std::shared_ptr<BackendContext> context) {
  using Entry = Registered<BackendContext>;
  const std::string label = concat(what, " \"", printable(name), '"');
  if (!context || name.empty()) throw std::invalid_argument(label + " needs a name and a context");
  if (std::ranges::count(list, name, &Entry::name) > 0) {
    throw std::invalid_argument(label + " is already registered");
  }
  std::string problem = context->problem();
  if (!problem.empty()) logDecision(label, " steps aside: ", problem);
  list.insert(std::ranges::upper_bound(list, priority, std::greater(), &Entry::priority),
              {priority, std::move(name), std::move(context), std::move(problem)});
}

RouteSpec unnamedRoute(const std::shared_ptr<channel::Context>& context) {
  return {context->kind(), context->kind(), context, context->problem()};
}

}  // namespace

Backends::Backends() {
  listRoutes();
}

void Backends::add(int64_t priority, std::string name,
                   std::shared_ptr<transport::Context> context) {
  insert(transports_, "transport", priority, std::move(name), std::move(context));
  listRoutes();
}

void Backends::add(int64_t priority, std::string name, std::shared_ptr<channel::Context> context) {
  insert(channels_, "channel", priority, std::move(name), std::move(context));
  listRoutes();
}

void Backends::listRoutes() {
  routes_.clear();
  const auto isRegistered = [&](const std::string& kind) {
    return std::ranges::any_of(channels_, [&](auto& each) { return each.context->kind() == kind; });
  };
  for (const auto& [priority, name, context, problem] : channels_) {
    for (const auto& preferred : context->preferred()) {
      if (!isRegistered(preferred->kind())) addRoute(unnamedRoute(preferred));
    }
    addRoute({name, context->kind(), context, problem});
    for (const auto& fallback : context->fallbacks()) addRoute(unnamedRoute(fallback));
  }
  // Whatever else fails, host bytes have a way.
  addRoute(unnamedRoute(channel::basic::create()));
  addRouteAheadOf({"cma", "rdma", "mpt", "basic"}, channel::shared::create());
#if TENSORPIPE_HAS_IBV_TRANSPORT
  if (const Transport* ibv = findKind("ibv"); ibv && ibv->problem.empty()) {
    addRouteAheadOf({"mpt", "basic"}, channel::rdma::create());
  }
#endif
}

// Peers match routes by kind, so only the best of each is kept.
void Backends::addRoute(RouteSpec route) {
  if (std::ranges::count(routes_, route.kind, &RouteSpec::kind) == 0)
    routes_.push_back(std::move(route));
}

void Backends::addRouteAheadOf(std::initializer_list<std::string_view> kinds,
                               const std::shared_ptr<channel::Context>& context) {
  if (std::ranges::count(routes_, context->kind(), &RouteSpec::kind) > 0) return;
  const auto place = std::ranges::find_if(
      routes_, [&](const RouteSpec& route) { return std::ranges::count(kinds, route.kind) > 0; });
  routes_.insert(place, unnamedRoute(context));
}

std::vector<BackendInfo> Backends::info() const {
  std::vector<BackendInfo> list;
  for (const auto& each : transports_)
    list.push_back({each.name, true, each.priority, each.problem});
  for (const auto& each : channels_)
    list.push_back({each.name, false, each.priority, each.problem});
  return list;
}

Error Backends::findScheme(std::string_view scheme, const Transport*& transport) const {
  const std::string wanted = lowerCase(scheme);
  transport = wanted.empty() || wanted == "tcp" ? findKind("uv") : nullptr;
  std::string names;
  for (const Transport& each : transports_) {
    if (lowerCase(each.name) == wanted && (!transport || transport->name != scheme))
      transport = &each;
    names += (names.empty() ? "" : ", ") + printable(each.name);
  }
  if (!transport) {
    return describe<LogicError>("no transport \"", printable(scheme.empty() ? "uv" : scheme),
                                "\" is registered; this context has ",
                                names.empty() ? "none" : names);
  }
  if (transport->problem.empty()) return {};
  return describe<LogicError>("the transport \"", printable(transport->name),
                              "\" cannot work here: ", transport->problem);
}

const Transport* Backends::findKind(std::string_view kind) const {
  for (const Transport& each : transports_) {
    if (each.context->domainDescriptor() == kind) return &each;
  }
  return nullptr;
}

}  // namespace tensorpipe::core
