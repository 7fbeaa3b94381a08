#include <tensorpipe/share/view.h>

#include <tensorpipe/common/loan.h>

namespace tensorpipe::share {

Buffer View::target() {
  return ViewBuffer{this};
}

}  // namespace tensorpipe::share
