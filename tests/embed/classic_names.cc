// What upstream's own programs do with its names must compile, whatever this library has added.
#include <tensorpipe/tensorpipe.h>

using namespace tensorpipe;

namespace {

std::shared_ptr<Context> makeContext() {
  return std::make_shared<Context>();
}

template <class Member>
bool bind(Member member) {
  return member != nullptr;
}

}  // namespace

bool useClassicNames() {
  return makeContext() && bind(&Context::listen) && bind(&Context::connect) &&
         bind(&Context::join) && bind(&Listener::url) && bind(&Pipe::write) && bind(&Pipe::read);
}
