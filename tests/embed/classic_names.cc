// What upstream's own programs do with its names must compile, whatever this library has added.
#include <tensorpipe/tensorpipe.h>

using namespace tensorpipe;

namespace {

std::shared_ptr<Context> makeContext() {
  return std::make_shared<Context>();
}

template <class Member>
bool binds(Member member) {
  return member != nullptr;
}

}  // namespace

bool useClassicNames() {
  return makeContext() && binds(&Context::listen) && binds(&Context::connect) &&
         binds(&Context::join) && binds(&Listener::url) && binds(&Pipe::write) &&
         binds(&Pipe::read);
}
