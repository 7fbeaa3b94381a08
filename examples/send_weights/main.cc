// One process sends a model's named tensors, as one message, to another, which checks every byte
// against the model's source.

#include <algorithm>
#include <chrono>
#include <cstdio>

#include <examples/send_weights/model.h>
#include <tensorpipe/tensorpipe.h>
#include <tools/support/flags.h>
#include <tools/support/memory.h>
#include <tools/support/sizes.h>

namespace tensorpipe::tools {
namespace {

// Room for a model on a device, and a message that points into it.
class Weights {
 public:
  Weights(const Model& model, const Device& device) : model_(model) {
    constexpr size_t kAlignment = 256;
    size_t end = 0;
    for (const Model::Tensor& tensor : model.tensors()) {
      offsets_.push_back(end);
      end += (tensor.length + kAlignment - 1) / kAlignment * kAlignment;
    }
    memory_ = allocate(device, end);
    for (size_t i = 0; i < offsets_.size(); ++i) {
      message_.tensors.push_back(
          {.buffer = memory_->at(offsets_[i]), .length = model.tensors()[i].length});
    }
  }

  Message& message() { return message_; }

  void load() {
    memory_->write([&](Bytes all) {
      model_.forEachTensor([&](size_t i, Bytes values) {
        std::copy(values.begin(), values.end(), all.subspan(offsets_[i]).begin());
        message_.tensors[i].metadata = model_.tensors()[i].name;
      });
    });
  }

  // Bytes that never arrive must not pass for right ones, as zeros could.
  void scramble() {
    memory_->write([](Bytes all) { fillPattern(all, UINT32_MAX); });
    for (Message::Tensor& tensor : message_.tensors) tensor.metadata.clear();
  }

  void check() const {
    memory_->read([&](Bytes all) {
      model_.forEachTensor([&](size_t i, Bytes values) {
        const std::string& name = model_.tensors()[i].name;
        const std::string& received = message_.tensors[i].metadata;
        if (received != name) fail("got ", inQuotes(received), " instead of ", inQuotes(name));
        const size_t wrong = countDifferences(all.subspan(offsets_[i], values.size()), values);
        if (wrong > 0) fail(inQuotes(name), " has ", wrong, " wrong bytes");
      });
    });
  }

 private:
  const Model& model_;
  std::vector<size_t> offsets_;
  std::unique_ptr<Memory> memory_;
  Message message_;
};

void send(Pipe& pipe, const Model& model, const Device& device) {
  Weights weights(model, device);
  weights.load();
  sendNote(pipe, "loaded");
  while (receiveNote(pipe) == "send") pipe.send(weights.message()).check();
}

void receive(Pipe& pipe, const Model& model, const Device& device, int rounds) {
  uint64_t bytes = 0;
  for (const Model::Tensor& tensor : model.tensors()) bytes += tensor.length;
  Weights weights(model, device);
  receiveNote(pipe);
  std::printf("Model:     %s\nTensors:   %zu, %s in all, on %s\n", model.describe().c_str(),
              model.tensors().size(), formatSize(bytes).c_str(), device.toString().c_str());

  for (int round = 0; round < rounds; ++round) {
    weights.scramble();
    const auto start = std::chrono::steady_clock::now();
    sendNote(pipe, "send");
    pipe.recvInto(weights.message()).check();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    weights.check();
    std::printf("Transfer:  %.3f ms, %.2f GB/s, every byte right\n", time.count() * 1e3,
                static_cast<double>(bytes) / time.count() / 1e9);
  }

  const PipeInfo info = pipe.info();
  sendNote(pipe, "done");
  std::printf("Transport: %s\n", info.transport.c_str());
  for (const PipeInfo::Route& route : info.routes) {
    if (route.received.buffers == 0) continue;
    std::printf("Route:     %s took %zu tensors, %s\n", route.name.c_str(),
                static_cast<size_t>(route.received.buffers / rounds),
                formatSize(route.received.bytes / rounds).c_str());
  }
}

}  // namespace
}  // namespace tensorpipe::tools

int main(int argc, char** argv) {
  using namespace tensorpipe::tools;
  CLI::App app(
      "Sends a model's tensors to another process, which checks every byte.\n"
      "On two hosts the side that listens sends, and both need the file.");
  std::string path;
  std::string deviceName = "cpu";
  int rounds = 1;
  Meeting meeting;
  const auto* file =
      app.add_option("file", path, "A .safetensors file (default: weights shaped like GPT-2's)");
  app.add_option("--device", deviceName, "Where the weights are: cpu, cuda, cuda:1 or hip");
  app.add_option("--repeat", rounds, "How often to send them")->check(CLI::Range(1, 1'000'000));
  addMeetingFlags(app, meeting);
  parseFlags(app, argc, argv);

  return reportingErrors([&] {
    const tensorpipe::Device device = parseDevice(deviceName);
    const Model model = file->count() > 0 ? Model::fromSafetensors(path) : Model::likeGpt2();
    runTwoSides(
        meeting, [&](tensorpipe::Pipe& pipe) { send(pipe, model, device); },
        [&](tensorpipe::Pipe& pipe) { receive(pipe, model, device, rounds); });
    return 0;
  });
}
