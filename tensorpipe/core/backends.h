#pragma once

#include <tensorpipe/core/link.h>

namespace tensorpipe::core {

template <class BackendContext>
struct Registered {
  int64_t priority;
  std::string name;
  std::shared_ptr<BackendContext> context;
  std::string problem;
};

using Transport = Registered<transport::Context>;

// What a context has registered. A pipe keeps the copy that it shook hands with.
class Backends {
 public:
  Backends();

  // Both throw std::invalid_argument.
  void add(int64_t priority, std::string name, std::shared_ptr<transport::Context> context);
  void add(int64_t priority, std::string name, std::shared_ptr<channel::Context> context);

  // All best first.
  const std::vector<Transport>& transports() const { return transports_; }
  const std::vector<RouteSpec>& routes() const { return routes_; }
  std::vector<BackendInfo> info() const;

  // The viable transport that a URL's scheme names.
  Error findScheme(std::string_view scheme, const Transport*& transport) const;
  // The best that has this domainDescriptor, viable or not, or null.
  const Transport* findKind(std::string_view kind) const;

 private:
  void listRoutes();
  void addRoute(RouteSpec route);
  void addRouteAheadOf(std::initializer_list<std::string_view> kinds,
                       const std::shared_ptr<channel::Context>& context);

  std::vector<Transport> transports_;
  std::vector<Registered<channel::Context>> channels_;
  std::vector<RouteSpec> routes_;
};

}  // namespace tensorpipe::core
