// What meson install gives, and three ways for another project to use it.
#include "../cli/logs.hpp"

namespace millpond::test {
namespace {

constexpr const char* kExpected = "100 bytes with limit=1GiB";

void check_script(const Folder& folder, const std::string& script, std::string_view expected) {
  const Finished finished = folder.run("set -e; " + script);
  CHECK_MESSAGE(contains(finished.out, expected), finished.out, finished.err);
}

}  // namespace

TEST_SUITE_BEGIN("package");

TEST_CASE("the installed tree works from wherever it is moved") {
  const Folder folder;
  const std::string enter =
      R"sh(P="$PWD/an odd place"; L=$(dirname "$(find "$P" -name libmillpond.so)"); )sh";
  check_script(folder,
               text(R"sh(meson install -C {} --no-rebuild --destdir "$PWD/stage"
                       mv "$(dirname "$(dirname "$(find stage -type f -name millpond)")")" "an odd place"
                       cp -r '{}' consumer; "an odd place/bin/millpond" info --device sim)sh",
                    built(""), source_path("test/package/consumer")),
               "Simulated GPU");
  check_script(folder, "cat 'an odd place/share/doc/millpond/THIRD_PARTY_NOTICES.txt'",
               "gabime/spdlog");
  check_script(folder,
               enter + text(R"("$P/bin/millpond" run --summary --device sim -- {} routes 2>&1)",
                            built("test/preload/client")),
               "allocations: 9 served");
  if (run_shell("test -d " + built("src/python/millpond")).status == 0) {
    check_script(
        folder,
        enter +
            R"(PYTHONPATH="$L/millpond/python" python3 -c 'import millpond; print(millpond.trim())'
                            "$P/bin/millpond" run -- printenv PYTHONPATH)",
        "millpond/python/millpond/_startup");
  }
  check_script(
      folder,
      enter +
          R"sh(eval "c++ -std=c++17 consumer/main.cpp $(PKG_CONFIG_PATH="$L/pkgconfig" pkg-config --cflags --libs millpond)"
                                  LD_LIBRARY_PATH="$L:$L/millpond/sim" ./a.out)sh",
      kExpected);
  check_script(
      folder,
      enter +
          R"(cmake -S consumer -B b -G Ninja -DCMAKE_PREFIX_PATH="$P" -DCMAKE_EXE_LINKER_FLAGS=-Wl,--as-needed
                                  cmake --build b; b/unmodified
                                  LD_LIBRARY_PATH="$L/millpond/sim" b/consumer)",
      kExpected);
  check_script(folder, enter + R"sh(export PKG_CONFIG_PATH="$L/pkgconfig"
      eval "c++ -Wl,--as-needed consumer/unmodified.cpp $(pkg-config --libs millpond-preload)"
      LD_LIBRARY_PATH="$L" ./a.out > /dev/null
      meson setup m consumer; ninja -C m unmodified; LD_LIBRARY_PATH="$L" m/unmodified)sh",
               "has the preload");
}

TEST_CASE("it builds as a subproject from a git URL") {
  const Folder folder;
  // A repository of the files as they are now, committed or not.
  check_script(folder,
               text(R"sh(mkdir origin; cp -r '{0}/test/package/consumer' .
      for part in meson.build meson_options.txt include src; do cp -r "{0}/$part" origin; done
      git -C origin init -q -b main; git -C origin add .
      git -C origin -c user.name=test -c user.email=test@example.invalid commit -qm all
      mkdir consumer/subprojects
      printf '[wrap-git]\nurl = file://%s/origin\nrevision = main\n' "$PWD" > consumer/subprojects/millpond.wrap
      meson setup b consumer --buildtype=plain --unity=on -Dunity_size=24 --force-fallback-for=millpond -Dmillpond:toolkit_root='{1}'
      ninja -C b consumer unmodified; b/unmodified
      LD_LIBRARY_PATH={2} b/consumer)sh",
                    source_path(""), MILLPOND_CUDA_ROOT, built("src/sim")),
               kExpected);
}

TEST_SUITE_END();

}  // namespace millpond::test
