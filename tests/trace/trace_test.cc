#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>

#include <nlohmann/json.hpp>

#include <tensorpipe/trace/chrome_file.h>
#include <tensorpipe/trace/hooks.h>
#include <tensorpipe/trace/recording.h>
#include <tests/support/side.h>

extern "C" const char* profilerCalls();

namespace tensorpipe::test {
namespace {

using nlohmann::json;
using trace::Activity;
using trace::Direction;

class Trace : public testing::Test {
 protected:
  Trace() { std::filesystem::create_directory(folder_); }
  ~Trace() override { std::filesystem::remove_all(folder_); }

  const std::filesystem::path& folder() const { return folder_; }
  std::string file() const { return folder_ / "trace.json"; }

 private:
  const std::filesystem::path folder_ =
      testing::TempDir() + "tensorpipe-trace-" + std::to_string(getpid());
};

std::vector<json> eventsOf(const std::string& file, const std::string& phase) {
  std::vector<json> events;
  for (const json& event : json::parse(std::ifstream(file))) {
    if (event["ph"] == phase) events.push_back(event);
  }
  return events;
}

Activity sample(uint64_t sequence, Clock::duration length = 10us) {
  const auto now = Clock::now();
  return {.sequence = sequence, .queued = now, .started = now, .done = now + length};
}

TEST_F(Trace, RecordsDescribeEachMessageAtBothEnds) {
  const auto exchange = [](Direction direction) {
    return [=](Side& side) {
      EXPECT_FALSE(trace::enabled());
      std::vector<Activity> records;
      trace::Subscription subscription([&](const Activity& one) { records.push_back(one); });
      const auto move = direction == Direction::kSend ? &Side::send : &Side::read;
      const auto before = Clock::now();
      (side.*move)(side.small(), 0);
      (side.*move)(side.large(), 1);
      const auto after = Clock::now();
      subscription.cancel();
      EXPECT_FALSE(trace::enabled());
      (side.*move)(side.small(), 2);

      ASSERT_EQ(records.size(), 2);
      for (size_t i = 0; i < records.size(); i++) {
        const Activity& record = records[i];
        EXPECT_OK(record.error);
        EXPECT_EQ(record.direction, direction);
        EXPECT_EQ(record.dialled, side.listener == nullptr);
        EXPECT_EQ(record.remoteName, side.pipe->getRemoteName());
        EXPECT_EQ(record.sequence, i);
        EXPECT_EQ(record.tensors, 2);
        EXPECT_TRUE(std::ranges::is_sorted(
            std::vector{before, record.queued, record.started, record.done, after}));
      }
      EXPECT_EQ(records[0].bytes, 3110);
      EXPECT_EQ(records[0].route, "inline");
      EXPECT_EQ(records[1].bytes, side.path.largeBytes + 18);
      EXPECT_TRUE(mentions(records[1].route, side.path.route));
      side.line.say(std::to_string(records[0].pipe));
      side.line.await(std::to_string(records[1].pipe));
    };
  };
  runSides(cpuPath("uv_basic"), exchange(Direction::kSend), exchange(Direction::kReceive));
}

TEST_F(Trace, AFailedSendIsRecordedWithItsError) {
  runSides(
      cpuPath("uv_basic"),
      [](Side& side) {
        std::vector<Error> errors;
        const trace::Subscription subscription(
            [&](const Activity& one) { errors.push_back(one.error); });
        const Parcel parcel = side.filled(side.large());
        const Completion written = side.startWrite(parcel);
        side.pipe->close();
        EXPECT_ERROR(written, PipeClosedError);
        ASSERT_EQ(errors.size(), 1);
        EXPECT_ERROR(errors[0], PipeClosedError);
      },
      [](Side&) {});
}

TEST_F(Trace, ACallbackMayCancelItsSubscription) {
  runInProcess([] {
    int calls = 0;
    trace::Subscription subscription;
    subscription = trace::Subscription([&](const Activity&) {
      subscription.cancel();
      calls++;
    });
    trace::report(sample(0), {});
    trace::report(sample(1), {});
    EXPECT_EQ(calls, 1);
  });
}

TEST_F(Trace, TheVariableGivesAFileAProcessWithArrowsBetweenThemEvenAfterAKill) {
  const auto setVariable = [&] { setenv("TP_TRACE", file().c_str(), 1); };
  runSides(
      cpuPath("uv_basic"),
      [](Side& side) {
        side.send(side.small());
        side.send(side.large());
        side.recv(side.small());
        raise(SIGKILL);
      },
      [](Side& side) {
        side.recv(side.small());
        side.recv(side.large());
        side.send(side.small());
      },
      {.beforeFirst = setVariable, .beforeSecond = setVariable, .kills = true});

  std::map<uint64_t, json> tails;
  std::map<uint64_t, json> heads;
  for (const auto& entry : std::filesystem::directory_iterator(folder())) {
    const std::vector<json> spans = eventsOf(entry.path(), "X");
    ASSERT_EQ(spans.size(), 3);
    EXPECT_EQ(entry.path().filename(), "trace." + spans[0]["pid"].dump() + ".json");
    for (const json& tail : eventsOf(entry.path(), "s")) tails[tail["id"]] = tail;
    for (const json& head : eventsOf(entry.path(), "f")) heads[head["id"]] = head;
  }
  ASSERT_EQ(tails.size(), 3);
  ASSERT_EQ(heads.size(), 3);
  for (const auto& [id, tail] : tails) {
    EXPECT_NE(tail["pid"], heads.at(id)["pid"]);
    EXPECT_LT(tail["ts"], heads.at(id)["ts"]);
  }
}

TEST_F(Trace, APeersTextStaysText) {
  runInProcess([&] {
    trace::Recording recording;
    REQUIRE_OK(recording.start(file()));
    Activity activity = sample(0);
    activity.remoteName = "\"}]\n\xff";
    activity.error = Error(std::make_shared<LogicError>("a \"quote\"\n\xff"));
    trace::report(activity, {});
    EXPECT_OK(recording.stop());
    EXPECT_EQ(eventsOf(file(), "M").at(1)["args"]["name"], R"(to "}]\x0a\xff)");
    EXPECT_EQ(eventsOf(file(), "X").at(0)["args"]["error"], "a \"quote\"\n\uFFFD");
  });
}

TEST_F(Trace, OverlappingMessagesNeverShareARow) {
  trace::ChromeFile chrome;
  ASSERT_FALSE(chrome.open(file()));
  for (uint64_t i = 0; i < 100; i++) chrome.add(sample(i, 1s));
  std::map<int, double> busyUntil;
  for (const json& span : eventsOf(file(), "X")) {
    EXPECT_GE(span["ts"].get<double>() + 0.01, busyUntil[span["tid"]]);
    busyUntil[span["tid"]] = span["ts"].get<double>() + span["dur"].get<double>();
  }
  EXPECT_EQ(busyUntil.size(), 16);
}

TEST_F(Trace, AFullFileStaysValidAndSaysSo) {
  trace::ChromeFile chrome(4096);
  ASSERT_FALSE(chrome.open(file()));
  for (uint64_t i = 0; i < 100; i++) chrome.add(sample(i));
  EXPECT_ERROR(chrome.error(), LogicError, "full");
  EXPECT_LE(std::filesystem::file_size(file()), 4096);
  EXPECT_FALSE(eventsOf(file(), "X").empty());
}

TEST_F(Trace, ABadPathIsNamed) {
  trace::Recording recording;
  EXPECT_ERROR(recording.start(folder() / "missing/trace.json"), SystemError, "missing/trace.json");
  EXPECT_FALSE(trace::enabled());
}

TEST_F(Trace, AForkedChildLeavesItsParentsFileAlone) {
  runInProcess([&] {
    trace::Recording recording;
    REQUIRE_OK(recording.start(file()));
    runInProcess([&] {
      trace::report(sample(7), {});
      EXPECT_OK(recording.stop());
    });
    trace::report(sample(1), {});
    const std::vector<json> spans = eventsOf(file(), "X");
    ASSERT_EQ(spans.size(), 1);
    EXPECT_EQ(spans[0]["args"]["message"], 1);
  });
}

void expectRanges(const char* variable, const std::string& api) {
  const auto attach = [=] { setenv(variable, FAKE_PROFILER, 1); };
  runSides(
      cpuPath("uv_basic"),
      [&](Side& side) {
        side.send(side.small());
        side.recv(side.small());
        EXPECT_EQ(profilerCalls(), api + " tensorpipe send 1\n" + api + " end 1\n" + api +
                                       " tensorpipe receive 2\n" + api + " end 2\n");
      },
      [](Side& side) {
        side.recv(side.small());
        side.send(side.small());
        EXPECT_STREQ(profilerCalls(), "");
      },
      {.beforeFirst = attach});
}

TEST_F(Trace, RocprofGetsRanges) {
  expectRanges("HSA_TOOLS_LIB", "roctx");
}

TEST_F(Trace, AnNvtxToolGetsRanges) {
#if TP_HAS_NVTX
  expectRanges("NVTX_INJECTION64_PATH", "nvtx");
#else
  GTEST_SKIP() << "the build found no NVTX headers";
#endif
}

}  // namespace
}  // namespace tensorpipe::test
