// NVRTC and the driver API: a kernel's source is built for the host by g++,
// and the "cubin" is that shared object behind a small header.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>

#include "machine.h"

namespace {

struct Program { std::string source, log, image; };
struct ImageHeader { char magic[8]; size_t bytes; };
constexpr char MAGIC[8] = "CUDASIM";
constexpr int NOT_INITIALIZED = 3, COMPILATION_ERROR = 6, INVALID_IMAGE = 200, NOT_FOUND = 500;
using Launcher = void (*)(const unsigned* shape, void** arguments);

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string shell_word(const std::string& word) {
  std::string out = "'";
  for (char letter : word) out += letter == '\'' ? "'\\''" : std::string(1, letter);
  return out + "'";
}

std::string with_launchers(const std::string& source) {
  std::string out = source + "\n";
  const char* barriers = source.find("__syncthreads") == std::string::npos ? "false" : "true";
  char name[512];
  for (size_t at = 0; (at = source.find("__global__", at)) != std::string::npos; at++)
    if (sscanf(source.c_str() + at, "__global__ void %511[A-Za-z0-9_]", name) == 1)
      out += "CUDASIM_LAUNCHER(" + std::string(name) + ", " + barriers + ")\n";
  return out;
}

// Built objects are kept by source text, so emptying CuPy's own cache stays cheap.
int build(Program& program, const std::string& flags) {
  namespace fs = std::filesystem;
  std::string home = getenv("CUDASIM_KERNELS");
  std::string object = home + "/objects/" + std::to_string(std::hash<std::string>()(program.source)) + ".so";
  if (!fs::exists(object)) {
    std::string stem = object + "." + std::to_string(gettid());
    std::ofstream(stem + ".cpp") << with_launchers(program.source);
    int status = system(("g++ @" + shell_word(home + "/kernel.flags") + " -shared -include " + shell_word(home + "/include/prelude.h") +
                         flags + " " + shell_word(stem + ".cpp") + " -o " + shell_word(stem) + " 2>" + shell_word(stem + ".log")).c_str());
    program.log = read_file(stem + ".log");
    fs::remove(stem + ".log");
    fs::remove(stem + ".cpp");
    if (status) return COMPILATION_ERROR;
    fs::rename(stem, object);
  }
  std::string code = read_file(object);
  ImageHeader header{{}, code.size()};
  memcpy(header.magic, MAGIC, 8);
  program.image = std::string(reinterpret_cast<char*>(&header), sizeof header) + code + "\n";
  return 0;
}

}  // namespace

extern "C" {

const char* nvrtcGetErrorString(int code) { return code == 7 ? "NVRTC_ERROR_BUILTIN_OPERATION_FAILURE" : "NVRTC_ERROR_COMPILATION"; }
int nvrtcVersion(int* major, int* minor) { *major = 12; *minor = 9; return 0; }
int nvrtcGetNumSupportedArchs(int* count) { *count = 1; return 0; }
int nvrtcGetSupportedArchs(int* archs) { *archs = 80; return 0; }
int nvrtcCreateProgram(Program** out, const char* source) { *out = new Program{source}; return 0; }
int nvrtcDestroyProgram(Program** program) { delete *program; return 0; }
int nvrtcGetProgramLogSize(Program* program, size_t* size) { *size = program->log.size() + 1; return 0; }
int nvrtcGetProgramLog(Program* program, char* out) { strcpy(out, program->log.c_str()); return 0; }
int nvrtcGetCUBINSize(Program* program, size_t* size) { *size = program->image.size() + 1; return 0; }
int nvrtcGetCUBIN(Program* program, char* out) { memcpy(out, program->image.c_str(), program->image.size() + 1); return 0; }
int nvrtcGetPTXSize(Program* program, size_t* size) { return nvrtcGetCUBINSize(program, size); }
int nvrtcGetPTX(Program* program, char* out) { return nvrtcGetCUBIN(program, out); }

int nvrtcCompileProgram(Program* program, int count, const char** options) {
  if (int code = injected("nvrtc")) {
    program->log = "nvrtc: error: failed to load builtins";
    return code;
  }
  if (program->source.empty()) {  // CuPy compiles nothing to learn the compiler's identity
    program->image = "// cudasim\n";
    return 0;
  }
  std::string flags;
  for (int i = 0; i < count; i++)
    if (!strncmp(options[i], "-I", 2) || !strncmp(options[i], "-D", 2)) flags += " " + shell_word(options[i]);
  return build(*program, flags);
}

int cudasim_initialised();
int cuCtxGetCurrent(void** context) {
  *context = reinterpret_cast<void*>(1);
  return cudasim_initialised() ? 0 : NOT_INITIALIZED;
}
int cuModuleUnload() { return 0; }
int cuFuncGetAttribute(int* value, int attribute) { *value = attribute == 0 ? 1024 : 0; return 0; }

int cuModuleLoadData(void** module, const ImageHeader* image) {
  if (int error = context_error()) return error;
  if (int error = injected("module")) return error;
  if (memcmp(image->magic, MAGIC, 8)) return INVALID_IMAGE;
  int fd = memfd_create("kernel", MFD_CLOEXEC);  // left open: dlopen tells objects apart by path
  if (write(fd, image + 1, image->bytes) != ssize_t(image->bytes)) return INVALID_IMAGE;
  *module = dlopen(("/proc/self/fd/" + std::to_string(fd)).c_str(), RTLD_NOW);
  if (!*module) fprintf(stderr, "cudasim: %s\n", dlerror());
  return *module ? 0 : INVALID_IMAGE;
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
  *function = dlsym(module, ("cudasim_launch_" + std::string(name)).c_str());
  return *function ? 0 : NOT_FOUND;
}

int cuLaunchKernel(Launcher launch, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned, void*, void** arguments) {
  static std::mutex one_at_a_time;
  if (int error = context_error()) return error;
  if (int error = injected("launch")) return error;
  unsigned shape[] = {gx, gy, gz, bx, by, bz};
  std::lock_guard guard(one_at_a_time);
  launch(shape, arguments);
  return 0;
}

}  // extern "C"
