#include <examples/send_weights/model.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <tuple>

#include <nlohmann/json.hpp>

#include <tools/support/program.h>

namespace tensorpipe::tools {
namespace {

// A safetensors file is the header's length in 8 bytes, the header in JSON, and the tensors.
constexpr uint64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

const std::map<std::string, uint64_t> kBitsOfType = {
    {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},        {"U8", 8},
    {"I8", 8},      {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8},
    {"F8_E8M0", 8}, {"U16", 16},    {"I16", 16},    {"F16", 16},        {"BF16", 16},
    {"U32", 32},    {"I32", 32},    {"F32", 32},    {"U64", 64},        {"I64", 64},
    {"F64", 64},    {"C64", 64}};

std::ifstream openFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("cannot open it: ", std::strerror(errno));
  if (!std::filesystem::is_regular_file(path)) fail("it is not a regular file");
  return file;
}

std::string readHeader(std::ifstream& file, uint64_t fileBytes) {
  std::string start(kLengthBytes, '\0');
  if (!file.read(start.data(), kLengthBytes)) {
    fail("it has only ", fileBytes, " bytes: it is truncated, or not a safetensors file");
  }
  if (start == "version ") fail("it is a Git LFS pointer, not the weights: run git lfs pull");
  if (start.starts_with("PK\3\4")) {
    fail("it is a zip archive, such as torch.save writes, not a safetensors file");
  }
  uint64_t length = 0;
  for (size_t i = kLengthBytes; i-- > 0;) length = length << 8 | static_cast<uint8_t>(start[i]);
  if (length > kMaxHeaderBytes) {
    fail("it is not a safetensors file: it claims a header of ", length, " bytes, over the ",
         kMaxHeaderBytes, " that the format allows");
  }
  std::string header(std::min(length, fileBytes), '\0');
  if (!file.read(header.data(), static_cast<std::streamsize>(header.size()))) {
    fail("it is truncated: its header needs ", kLengthBytes + length, " bytes, and the file has ",
         fileBytes);
  }
  return header;
}

std::vector<uint64_t> wholeNumbers(const nlohmann::json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), [](auto& n) { return n.is_number_unsigned(); })) {
    fail("its ", key, " is not a list of whole numbers");
  }
  return list->get<std::vector<uint64_t>>();
}

Model::Tensor parseTensor(const std::string& name, const nlohmann::json& entry) try {
  if (!entry.contains("dtype") || !entry["dtype"].is_string()) fail("it has no dtype");
  const auto type = kBitsOfType.find(entry["dtype"]);
  if (type == kBitsOfType.end()) fail("its dtype ", inQuotes(entry["dtype"]), " is unknown");
  const std::vector<uint64_t> range = wholeNumbers(entry, "data_offsets");
  if (range.size() != 2 || range[0] > range[1]) fail("its data_offsets are not a start and an end");

  uint64_t bits = type->second;
  for (const uint64_t extent : wholeNumbers(entry, "shape")) {
    if (__builtin_mul_overflow(bits, extent, &bits)) fail("its shape is too large");
  }
  const uint64_t length = range[1] - range[0];
  if (bits % 8 != 0 || bits / 8 != length) {
    fail("its dtype and shape need ", static_cast<long double>(bits) / 8,
         " bytes, but its data_offsets span ", length);
  }
  return {name, length, range[0]};
} catch (const std::runtime_error& error) {
  fail("the tensor ", inQuotes(name), " is wrong: ", error.what());
}

}  // namespace

Model Model::fromSafetensors(const std::string& path) try {
  std::ifstream file = openFile(path);
  const uint64_t fileBytes = std::filesystem::file_size(path);
  const std::string headerText = readHeader(file, fileBytes);
  const auto header = nlohmann::json::parse(headerText, nullptr, false);
  if (!header.is_object()) fail("it is not a safetensors file: its header is not a JSON object");

  Model model;
  model.path_ = path;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") model.tensors_.push_back(parseTensor(name, entry));
  }
  std::sort(model.tensors_.begin(), model.tensors_.end(), [](const Tensor& a, const Tensor& b) {
    return std::tie(a.fileOffset, a.length) < std::tie(b.fileOffset, b.length);
  });

  const uint64_t dataStart = kLengthBytes + headerText.size();
  uint64_t end = dataStart;
  for (Tensor& tensor : model.tensors_) {
    tensor.fileOffset += dataStart;
    if (tensor.fileOffset != end) {
      fail("the tensor ", inQuotes(tensor.name), " overlaps another, or comes after a gap");
    }
    if (tensor.length > fileBytes - end) {
      fail("it is truncated: the tensor ", inQuotes(tensor.name), " ends at byte ",
           end + tensor.length, ", and the file has ", fileBytes);
    }
    end += tensor.length;
  }
  if (end != fileBytes) fail("its last ", fileBytes - end, " bytes belong to no tensor");
  return model;
} catch (const std::runtime_error& error) {
  fail(inQuotes(path), ": ", error.what());
}

Model Model::likeGpt2() {
  constexpr uint64_t kWidth = 768;
  Model model;
  const auto add = [&](const std::string& name, uint64_t values) {
    model.tensors_.push_back({name, values * sizeof(float)});
  };
  const auto addLayer = [&](const std::string& name, uint64_t inputs, uint64_t outputs) {
    add(name + ".weight", inputs * outputs);
    add(name + ".bias", outputs);
  };
  add("wte.weight", 50257 * kWidth);
  add("wpe.weight", 1024 * kWidth);
  for (int block = 0; block < 12; ++block) {
    const std::string prefix = concat("h.", block, '.');
    addLayer(prefix + "ln_1", 1, kWidth);
    addLayer(prefix + "attn.c_attn", kWidth, 3 * kWidth);
    addLayer(prefix + "attn.c_proj", kWidth, kWidth);
    addLayer(prefix + "ln_2", 1, kWidth);
    addLayer(prefix + "mlp.c_fc", kWidth, 4 * kWidth);
    addLayer(prefix + "mlp.c_proj", 4 * kWidth, kWidth);
  }
  addLayer("ln_f", 1, kWidth);
  return model;
}

std::string Model::describe() const {
  return path_.empty() ? "made-up weights in the shapes of GPT-2" : inQuotes(path_);
}

void Model::forEachTensor(const std::function<void(size_t, Bytes)>& visit) const {
  std::ifstream file;
  if (!path_.empty()) file.open(path_, std::ios::binary);
  std::vector<unsigned char> bytes;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    bytes.resize(tensors_[i].length);
    if (path_.empty()) {
      fillPattern(bytes, i);
    } else if (!file.seekg(static_cast<std::streamoff>(tensors_[i].fileOffset))
                    .read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) {
      fail(inQuotes(path_), " has changed, and can no longer be read");
    }
    visit(i, bytes);
  }
}

}  // namespace tensorpipe::tools
