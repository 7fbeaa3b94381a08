// Command-line flags that several programs have.
#pragma once

#include <cstdlib>
#include <string>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <tools/support/program.h>
#include <tools/support/two_sides.h>

namespace tensorpipe::tools {

inline void addMeetingFlags(CLI::App& app, Meeting& meeting) {
  const std::string group = "Peer (by default the program starts its own)";
  auto* listen = app.add_option("--listen", meeting.listen,
                                "Wait for a peer, and print the URL to give it, with its key");
  auto* connect = app.add_option("--connect", meeting.connect, "Dial a peer that listens");
  listen->type_name("URL")->group(group);
  connect->type_name("URL")->excludes(listen)->group(group);
  for (CLI::Option* option :
       {app.add_option("--host", meeting.host, "The address that its own peer listens on"),
        app.add_flag("--one-process", meeting.oneProcess, "Make its own peer a thread")}) {
    option->excludes(listen)->excludes(connect)->group(group);
  }
  const std::string routes = "Routes (by default the best)";
  app.add_option("--transport", meeting.transport, "Use this one: shm, ibv or uv")
      ->transform(asKeyword)
      ->excludes(listen)
      ->group(routes);
  app.add_option("--channel", meeting.channels,
                 "Use only these, such as cma,basic (tell both hosts)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->transform(asKeyword)
      ->group(routes);
}

// Exits after --help or --version, and with status 2 after a mistake.
inline void parseFlags(CLI::App& app, int argc, char** argv) {
  app.set_version_flag("--version", TENSORPIPE_VERSION);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
}

}  // namespace tensorpipe::tools
