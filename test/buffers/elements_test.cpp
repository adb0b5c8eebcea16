// Which types may be elements.
#include <complex>
#include <cstring>
#include <memory>

#if __has_include(<eigen3/Eigen/Core>)
#include <eigen3/Eigen/Core>
#endif
#if __has_include(<cuda_bf16.h>) && __has_include(<nv/target>) && __has_include(<crt/host_defines.h>)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include "support/rig.hpp"

namespace millpond::test {
namespace {

struct Counted {
  Counted() = default;
  Counted(const Counted& other) : value{other.value} {}  // NOLINT(*-use-equals-default)
  Counted& operator=(const Counted&) = default;
  ~Counted() = default;

  int value = 0;
};
struct Vouched : Counted {};

template <typename T>
void check_round_trip(const T& value) {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool();
  DeviceBuffer<T> buffer{2, value, stream, pool};
  buffer.append(std::vector<T>(1, value));
  AlignedBuffer<T> array{3, stream, pool};
  array.view().copy_from(buffer);
  const DeviceBox box{array.view().download(), stream, pool};
  const std::vector<T> back = box.download<T>();
  REQUIRE(back.size() == 3);
  // NOLINTNEXTLINE(*-memory-comparison, cert-*)
  for (const T& each : back) CHECK(std::memcmp(&each, &value, sizeof(T)) == 0);
}

}  // namespace
}  // namespace millpond::test

// No member may need more of an element than the first release did.
template class millpond::DeviceBuffer<bool>;
template class millpond::DeviceBuffer<float[3]>;  // NOLINT(*-c-arrays)
template class millpond::DeviceBuffer<std::reference_wrapper<int>>;

template <>
struct millpond::IsDeviceCopyable<millpond::test::Vouched> : std::true_type {};

namespace millpond::test {

static_assert(is_device_copyable_v<std::complex<double>> &&
              is_device_copyable_v<const std::tuple<int, Vouched>> &&
              is_device_copyable_v<std::array<std::pair<__half2, __nv_bfloat162>, 2>>);
static_assert(!is_device_copyable_v<Counted> && !is_device_copyable_v<std::string> &&
              !is_device_copyable_v<std::pair<int, std::string>> &&
              !is_device_copyable_v<std::array<Counted, 2>> &&
              !is_device_copyable_v<std::unique_ptr<int>>);

CONTRACT_TEST("pairs, arrays of them, and types that their users vouch for are elements") {
  check_round_trip(std::pair{3, 0.5F});
  check_round_trip(std::array{std::pair{1, 2}, std::pair{3, 4}});
  Vouched vouched;
  vouched.value = 7;
  check_round_trip(vouched);
}

CONTRACT_TEST("flags come back as a vector of bool") {
  const Rig rig;
  DeviceBuffer<bool> flags{3, Stream{rig.gpu}, rig.pool()};
  flags.set(1, true);
  CHECK(flags.download() == std::vector{false, true, false});
  const std::array two{true, false};
  CHECK(DeviceBox{two, flags.stream(), rig.pool()}.download<bool>() == std::vector{true, false});
}

#ifdef __CUDA_BF16_H__
CONTRACT_TEST("pairs of half-precision numbers are elements") {
  check_round_trip(__half2{__float2half(1.5F), __float2half(-2.0F)});
  check_round_trip(__nv_bfloat162{__float2bfloat16(1.5F), __float2bfloat16(-2.0F)});
}
#endif

#ifdef EIGEN_WORLD_VERSION
static_assert(is_device_copyable_v<Eigen::Matrix4d> && is_device_copyable_v<Eigen::Array3i> &&
              !is_device_copyable_v<Eigen::VectorXf>);

CONTRACT_TEST("Eigen's vectors of a fixed size are elements") {
  check_round_trip(Eigen::Vector3f{1, 2, 3});
}
#endif

}  // namespace millpond::test
