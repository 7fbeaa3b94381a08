// The rules of docs/contract.md, as tests that hold for every path. To run them over more paths,
// link tensorpipe_contract and add:
//
//   INSTANTIATE_TEST_SUITE_P(Name, Contract, testing::ValuesIn(paths()), pathName);
#pragma once

#include <tests/support/side.h>

namespace tensorpipe::test {

class Contract : public testing::TestWithParam<Path> {
 protected:
  static void run(const Body& first, const Body& second, const Terms& terms = {}) {
    runSides(GetParam(), first, second, terms);
  }

  // For a side that has nothing to do but keep its pipe open.
  static void idle(Side& /*side*/) {}
};

}  // namespace tensorpipe::test
