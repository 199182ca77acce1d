// Loads a method in the real runtime, with pools of given sizes, and reports its use.
#include <executorch/runtime/executor/program.h>
#include <executorch/runtime/platform/runtime.h>

#include <cstring>
#include <vector>

using namespace executorch::runtime;

namespace {

struct alignas(64) Line {
  uint8_t bytes[64];
};

struct Pool {
  explicit Pool(size_t size) : lines(size / sizeof(Line) + 2) {}
  uint8_t* data() { return lines[0].bytes; }
  std::vector<Line> lines;
};

struct ArrayLoader final : DataLoader {
  ArrayLoader(const uint8_t* data, size_t size) : data_(data), size_(size) {}
  Result<FreeableBuffer> load(size_t offset, size_t size, const SegmentInfo&) const override {
    return FreeableBuffer(data_ + offset, size, nullptr);
  }
  Error load_into(size_t offset, size_t size, const SegmentInfo&, void* to) const override {
    std::memcpy(to, data_ + offset, size);
    return Error::Ok;
  }
  Result<size_t> size() const override { return size_; }
  const uint8_t* data_;
  size_t size_;
};

}  // namespace

// Loads every method into one allocator, with at most `most_arenas` of its arenas, and
// runs it on zeros if asked. Returns used_size(), or minus the error code.
extern "C" long load(const char* pte, size_t size, size_t misalign, size_t method_bytes,
                     size_t temp_bytes, size_t most_arenas, size_t run) {
  runtime_init();
  Pool file(size), method_pool(method_bytes), temp_pool(temp_bytes);
  std::memcpy(file.data() + misalign, pte, size);
  ArrayLoader loader(file.data() + misalign, size);
  Result<Program> program = Program::load(&loader);
  if (!program.ok()) return -static_cast<long>(program.error());

  MemoryAllocator method_allocator(method_bytes, method_pool.data());
  MemoryAllocator temp_allocator(temp_bytes, temp_pool.data());
  for (size_t index = 0; index < program->num_methods(); ++index) {
    const char* name = program->get_method_name(index).get();
    MethodMeta meta = program->method_meta(name).get();
    std::vector<Pool> arenas;
    std::vector<Span<uint8_t>> spans;
    for (size_t i = 0; i < meta.num_memory_planned_buffers() && i < most_arenas; ++i) {
      size_t bytes = meta.memory_planned_buffer_size(i).get();
      spans.emplace_back(arenas.emplace_back(bytes).data(), bytes);
    }
    HierarchicalAllocator planned({spans.data(), spans.size()});
    MemoryManager memory(&method_allocator, &planned, &temp_allocator);
    Result<Method> method = program->load_method(name, &memory);
    if (!method.ok()) return -static_cast<long>(method.error());
    if (!run) continue;
    for (size_t i = 0; i < method->inputs_size(); ++i) {
      Error error = method->set_input(method->get_input(i), i);
      if (error != Error::Ok) return -static_cast<long>(error);
    }
    Error error = method->execute();
    if (error != Error::Ok) return -static_cast<long>(error);
  }
  return method_allocator.used_size();
}
